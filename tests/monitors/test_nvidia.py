"""GPU memory, against a fake pynvml."""

import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from simulator.driver import step
from simulator.host import FILE_VARIABLE

from monitors.probes import nvidia
from monitors.probes.nvidia import BY_DEVICE, BY_PROCESS, GpuUnavailable, Nvidia
from monitors.sizes import MIB

FAKE = Path(__file__).with_name("fake_nvml")


@pytest.fixture
def fake():
    spec = importlib.util.spec_from_file_location("pynvml", FAKE / "pynvml.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def clock(sim, fake, monkeypatch):
    """Puts the fake in place, here and in `campaign`, and gives this process's probe a clock that the test moves."""
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.setenv(FILE_VARIABLE, sim.env[FILE_VARIABLE])
    sim.env["PYTHONPATH"] += f"{os.pathsep}{FAKE}"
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


@pytest.mark.parametrize("processes", [[[31337, 300]], [[7, None]], "Insufficient Permissions"])
def test_with_no_matching_process_the_devices_growth_stands_in(sim, clock, processes):
    sim.host(gpus=[{"used_mib": 1000}])
    gpu = Nvidia()
    sim.host(gpus=[{"used_mib": 1300, "processes": processes}])
    gpu.refresh()
    assert gpu.read([7]) == (300 * MIB, BY_DEVICE)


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


def test_a_gpu_lost_during_a_gated_run_is_never_a_pass(sim, clock):
    sim.host(gpus=[{"used_mib": 1000}])
    sim.script(2, step("host", gpus="GPU is lost"), step("hang"))
    result = sim.run(gates={"max_gpu_memory": "2GiB"})
    assert (result.code, result.json["resource_gate"]["pass"]) == (5, None)


def test_with_no_driver_the_gate_does_not_apply(sim, clock):
    sim.host(gpus="NVML Shared Library Not Found")
    found = sim.run(gates={"max_gpu_memory": "2GiB"}).json["resource_gate"]["gates"][-1]
    assert (found["name"], found["status"], found["observed"]) == ("max_gpu_memory", "not_applicable", None)
