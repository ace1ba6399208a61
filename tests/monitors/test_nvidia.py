"""GPU memory, against a fake pynvml."""

import importlib.util
import os
import socket
import sys
import time
from types import SimpleNamespace

import pytest
from simulator.driver import HERE, rows_of, step
from simulator.host import FILE_VARIABLE

from monitors.link import Link
from monitors.probes import nvidia
from monitors.probes.nvidia import BY_DEVICE, BY_PROCESS, GpuUnavailable, Nvidia
from monitors.sizes import MIB

FAKE = HERE / "fake_nvml"
FOREIGN = 2**30  # no process here has this number, as when a container is shown the host's
NEIGHBOUR = os.getpid()
IDLE = {"used_mib": 0}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="NVML's pids are looked up in /proc")


@pytest.fixture
def fake():
    spec = importlib.util.spec_from_file_location("pynvml", FAKE / "pynvml.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def clock(sim, fake, monkeypatch):
    """Puts the fake in place here, as it is in `campaign`, and gives our probe a clock that the test moves."""
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.setenv(FILE_VARIABLE, sim.env[FILE_VARIABLE])
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(nvidia, "time", clock)
    return clock


def test_the_fake_has_only_names_that_the_library_has(fake):
    real = pytest.importorskip("pynvml")
    assert {name for name in vars(fake) if name.lower().startswith("nvml")} <= vars(real).keys()


def test_the_servers_processes_are_summed_over_all_gpus(sim, clock):
    sim.host(gpus=[{"used_mib": 900, "processes": [[7, 100], [8, 700]]}, {"used_mib": 50, "processes": [[7, 20]]}])
    gpu = Nvidia()
    assert (gpu.read([7, 9]), gpu.names) == ((120 * MIB, BY_PROCESS), ["Fake GPU 0", "Fake GPU 1"])


@pytest.mark.parametrize("processes", [[[FOREIGN, 300]], [[7, None]], "Insufficient Permissions"])
def test_with_no_matching_process_the_devices_growth_stands_in(sim, clock, processes):
    sim.host(gpus=[{"used_mib": 1000}])
    gpu = Nvidia({})
    sim.host(gpus=[{"used_mib": 1300, "processes": processes}])
    gpu.refresh()
    assert gpu.read([7]) == (300 * MIB, BY_DEVICE)


def figure_after(sim, before, after, env):
    """The server's MiB and their source, once the GPUs have changed. The server is process 7, and uses a GPU."""
    sim.host(gpus=before)
    gpu = Nvidia(env)
    sim.host(gpus=after)
    gpu.refresh()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nvidia, "_may_hold_a_gpu", lambda _: True)
        size, source = gpu.read([7])
    return size / MIB, source


@linux_only
@pytest.mark.parametrize(
    ("before", "after", "env", "mib"),
    [
        pytest.param([], [[NEIGHBOUR, 20_000]], {}, 300, id="a process of this host"),
        pytest.param([[FOREIGN, 100]], [[FOREIGN, 20_000]], {}, 300, id="one that was there before the launch"),
        pytest.param([[FOREIGN, 20_000]], [[FOREIGN + 1, 50]], {}, 350, id="one that leaves hides nothing"),
        pytest.param([], [[FOREIGN, 20_000]], {}, 20_300, id="a new one that may be the server"),
        pytest.param([], [[NEIGHBOUR, 20_000]], None, 20_300, id="any may be a server outside our tree"),
    ],
)
def test_other_programs_are_left_out_of_a_devices_growth(sim, clock, before, after, env, mib):
    def gpus(processes, unlisted_mib):
        return [{"used_mib": unlisted_mib + sum(size for _, size in processes), "processes": processes}]

    assert figure_after(sim, gpus(before, 0), gpus(after, 300), env) == (mib, BY_DEVICE)


@pytest.mark.parametrize(
    ("visible", "mib"),
    [("0", 1), ("1", 20), ("2, 0", 301), ("GPU-1abc", 20), ("", 0), ("0,-1,1", 1), ("GPU-unknown", 321)],
)
def test_devices_that_the_server_cannot_see_are_left_out(sim, clock, visible, mib):
    after = [{"used_mib": used} for used in (1, 20, 300)]
    assert figure_after(sim, [IDLE] * 3, after, {"CUDA_VISIBLE_DEVICES": visible})[0] == mib


@pytest.mark.parametrize(("order", "mib"), [({}, 21), ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, 1)])
def test_among_unlike_cards_an_index_names_one_only_in_bus_order(sim, clock, order, mib):
    before, after = [IDLE, IDLE | {"total_mib": 8192}], [{"used_mib": 1}, {"used_mib": 20}]
    assert figure_after(sim, before, after, {"CUDA_VISIBLE_DEVICES": "0"} | order)[0] == mib


def test_the_servers_process_counts_on_a_device_that_a_wrapper_chose(sim, clock):
    after = [IDLE, {"used_mib": 500, "processes": [[7, 400]]}]
    assert figure_after(sim, [IDLE] * 2, after, {"CUDA_VISIBLE_DEVICES": "0"}) == (400, BY_PROCESS)


@pytest.mark.parametrize(
    ("parent", "env", "mib"),
    [
        ("Insufficient Permissions", {}, 321),
        ("Insufficient Permissions", {"CUDA_VISIBLE_DEVICES": "MIG-02abc-def"}, 20),
        (0, {"CUDA_VISIBLE_DEVICES": "MIG-02abc-def"}, 20),
    ],
)
def test_a_gpu_in_mig_mode_is_read_by_its_instances(sim, clock, parent, env, mib):
    before = [{"used_mib": parent, "instances": [IDLE, None, IDLE]}, IDLE]
    after = [{"used_mib": parent, "instances": [{"used_mib": 1}, None, {"used_mib": 20}]}, {"used_mib": 300}]
    assert figure_after(sim, before, after, env) == (mib, BY_DEVICE)


@pytest.mark.parametrize("broken", ["Unknown Error", {"used_mib": "Insufficient Permissions"}])
def test_a_gpu_that_cannot_be_read_leaves_the_others_gated_and_is_named(sim, clock, broken):
    sim.host(gpus=[broken, IDLE])
    sim.script(2, step("host", gpus=[broken, {"used_mib": 2049}]), step("hang"))
    assessment = sim.run(gates={"max_gpu_memory": "2GiB"}).json

    assert assessment["resource_gate"]["stop_reason"] == "gpu_memory_above_2GiB"
    assert "GPU memory leaves out GPU 0, which gave no figure" in assessment["limitations"]


def test_losing_a_gpu_that_the_server_does_not_use_loses_no_figure(sim, clock):
    ours = {"used_mib": 100, "processes": [[7, 100]]}
    sim.host(gpus=[ours, IDLE])
    gpu = Nvidia({})
    sim.host(gpus=[ours, "GPU is lost"])
    clock.now += 2
    gpu.refresh()
    assert gpu.read([7]) == (100 * MIB, f"{BY_PROCESS}; no figure from GPU 1")


@linux_only
@pytest.mark.parametrize(
    ("pid", "env"), [(NEIGHBOUR, {}), (FOREIGN, {"CUDA_VISIBLE_DEVICES": "0"})], ids=["pid", "device"]
)
def test_a_neighbour_that_fills_a_gpu_during_start_up_stops_nothing(sim, clock, pid, env):
    sim.host(gpus=[IDLE, IDLE])
    taken = {"used_mib": 20_480, "processes": [[pid, 20_480]]}
    sim.script("startup", step("host", gpus=[IDLE, taken]), step("sleep", seconds=0.3))
    result = sim.run(gates={"max_gpu_memory": "2GiB"}, server={"env": env})
    assert (result.code, result.json["resource_gate"]["max_observed_gpu_memory_bytes"]) == (0, 0)


def test_a_driver_that_stops_answering_gives_unknown_and_not_its_last_figure(sim, clock):
    sim.host(gpus=[{"used_mib": 100, "processes": [[7, 100]]}])
    gpu = Nvidia()
    sim.host(gpus="GPU is lost")
    clock.now += 2
    gpu.refresh()
    assert gpu.read([7]) == (None, None)


@pytest.mark.parametrize(
    ("gpus", "reason"),
    [
        ("Driver Not Loaded", "no NVIDIA driver answers .Driver Not Loaded"),
        ([], "lists no GPU"),
        ([{"used_mib": "Insufficient Permissions"}], "GPU 0 cannot be read .Insufficient Permissions"),
        ([{"used_mib": "Not Supported"}], "shares the host's memory"),
    ],
)
def test_an_unusable_gpu_says_why(sim, clock, gpus, reason):
    sim.host(gpus=gpus)
    with pytest.raises(GpuUnavailable, match=reason):
        Nvidia()


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(GpuUnavailable, match="extra 'gpu'"):
        Nvidia()


def test_a_run_is_stopped_by_max_gpu_memory(sim, clock):
    sim.host(gpus=[{"used_mib": 1000}])
    sim.script(2, step("host", gpus=[{"used_mib": 1000 + 2049}]), step("hang"))
    result = sim.run(gates={"max_gpu_memory": "2GiB"})
    gate = result.json["resource_gate"]

    assert (result.code, gate["stop_reason"], gate["breach"]["case_id"]) == (3, "gpu_memory_above_2GiB", "case-2")
    assert (gate["max_observed_gpu_memory_bytes"], gate["gates"][-1]["source"]) == (2049 * MIB, BY_DEVICE)
    assert result.json["host"]["gpus"] == ["Fake GPU 0"]
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize(("is_listed", "status"), [(False, "not_applicable"), (True, "pass")])
def test_a_running_server_passes_only_on_its_own_figure_and_not_on_the_devices_growth(sim, clock, is_listed, status):
    server, port = sim.start_outside_server()
    sim.host(gpus=[{"used_mib": 1000, "processes": [[server.pid if is_listed else FOREIGN, 900]]}])
    arm = sim.arm(server={"command": None, "url": f"http://127.0.0.1:{port}"}, gates={"max_gpu_memory": "2GiB"})
    found = sim.cli("run", arm, "--json").json

    is_blocked = any("max_gpu_memory" in each and "server.command" in each for each in found["promotion"]["blockers"])
    assert (found["resource_gate"]["gates"][-1]["status"], is_blocked) == (status, not is_listed)


def test_a_gpu_lost_during_a_gated_run_is_never_a_pass(sim, clock):
    sim.host(gpus=[{"used_mib": 1000}])
    sim.script(2, step("host", gpus="GPU is lost"), step("hang"))
    result = sim.run(gates={"max_gpu_memory": "2GiB"})
    assert (result.code, result.json["resource_gate"]["pass"]) == (5, None)


def test_with_no_driver_the_gate_does_not_apply(sim, clock):
    sim.host(gpus="NVML Shared Library Not Found")
    found = sim.run(gates={"max_gpu_memory": "2GiB"}).json["resource_gate"]["gates"][-1]
    assert (found["name"], found["status"], found["observed"]) == ("max_gpu_memory", "not_applicable", None)


@linux_only
@pytest.mark.parametrize(
    ("unlisted_mib", "opened", "mib"), [(21, "model.onnx", 0), (21, "dev/nvidia0", 21), (300, "model.onnx", 300)]
)
def test_what_the_driver_keeps_for_others_is_not_charged_to_a_server_with_no_gpu(sim, clock, unlisted_mib, opened, mib):
    sim.script("startup", step("write", path=opened), step("hold", path=opened))
    server, _ = sim.start_outside_server()
    sim.host(gpus=[{"used_mib": 480}])
    gpu = Nvidia({})
    sim.host(gpus=[{"used_mib": 480 + unlisted_mib}])
    gpu.refresh()
    assert gpu.read([server.pid]) == (mib * MIB, BY_DEVICE)


def test_only_growth_is_worth_waking_the_guard(sim, clock):
    sim.host(gpus=[IDLE])
    gpu, has_grown = Nvidia({}), []
    for used_mib, ours_mib in [(100, 50), (100, 50), (100, 60), (90, 60), (91, 60)]:
        sim.host(gpus=[{"used_mib": used_mib, "processes": [[7, ours_mib]]}])
        has_grown.append(gpu.refresh())
    assert has_grown == [True, False, True, False, True]


def test_a_wake_up_ends_one_wait_and_loses_no_message():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        link, began = Link(ours.fileno()), time.monotonic()
        wake = link.waker()
        wake()
        assert (link.receive(60), link.closed) == ([], False)
        wake()
        Link(theirs.fileno()).beat()
        assert link.receive(60) == [{"event": "beat"}]
        assert time.monotonic() - began < 60


def test_the_figure_after_a_request_is_read_after_it(sim, clock):
    sim.host(gpus=[IDLE], trials=True)
    sim.script("every", step("use_fake_gpu", mib=1))
    sim.run(service={"requests": 12})
    held = [row["holdings"]["gpu_memory_bytes"] for row in rows_of(sim.latest / "trials.jsonl") if row.get("holdings")]
    assert held[:3] == [5 * MIB, 6 * MIB, 7 * MIB]


@pytest.mark.long
@pytest.mark.parametrize("moment", [2, "term"])
def test_a_driver_that_is_busy_for_seconds_stops_nothing(sim, clock, moment):
    sim.host(gpus=[IDLE])
    busy = step("host", gpus=[IDLE | {"delay_s": 4}]), step("sleep", seconds=1.5), step("host", gpus=[IDLE])
    sim.script(moment, *busy, *([step("exit")] if moment == "term" else []))
    result = sim.run(gates={"max_gpu_memory": "2GiB"})
    assert (result.code, result.json["resource_gate"]["gates"][-1]["status"]) == (0, "pass")


@pytest.mark.long
@pytest.mark.parametrize(("gates", "code"), [({"max_gpu_memory": "2GiB"}, 5), ({}, 0)])
def test_a_driver_that_hangs_stops_only_a_gated_run(sim, clock, gates, code):
    sim.host(gpus=[IDLE])
    sim.script(2, step("host", gpus=[IDLE | {"delay_s": 200}]), step("sleep", seconds=1.5))
    assert sim.run(gates=gates).code == code


@pytest.mark.long
@pytest.mark.parametrize(
    ("steps", "status"),
    [
        pytest.param([], "pass", id="sound"),
        pytest.param([step("use_fake_gpu", mib=4, block_mib=64)], "fail", id="a block every 16 requests"),
        pytest.param([step("use_fake_gpu", mib=1.5, block_mib=64)], "fail", id="a block every 43 requests"),
    ],
)
def test_a_leak_that_takes_gpu_memory_in_blocks_is_found(sim, clock, steps, status):
    sim.host(gpus=[IDLE], trials=True)
    sim.script("startup", step("use_fake_gpu", mib=1921, block_mib=64))
    sim.script(40, step("use_fake_gpu", mib=64, block_mib=64))  # as a sound allocator also takes one now and then
    sim.script("every", *steps)
    trial = sim.run(gates={"max_gpu_memory": "4GiB"}).json["trials"]["memory_growth"]
    assert trial["status"] == status, trial
    assert ("memory, GPU memory and open files had" if status == "pass" else "GPU memory grew") in trial["message"]
