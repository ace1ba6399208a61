"""The GPU probe and its gate on a real NVIDIA driver: `pytest -m gpu -s`. No test holds more than 5 GiB of the GPU.

Those with a PyTorch server need TEST_TORCH_PYTHON, a Python that has it.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from statistics import median

import pytest
from simulator.driver import HERE, free_port, rows_of, step, wait_until

from monitors.probes.nvidia import BY_PROCESS
from monitors.sizes import GIB, MIB

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU")]

CONTEXT_BYTES = GIB  # at most; the driver's own share in each process


@pytest.fixture(autouse=True)
def real_nvml(sim):
    sim.env["PYTHONPATH"] = str(HERE.parent)  # without simulator/fake_nvml


def nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def gpu_gate(result):
    (gate,) = (gate for gate in result.json["resource_gate"]["gates"] if gate["name"] == "max_gpu_memory")
    print(gate)
    return gate


def start_neighbour(sim, mib):
    """Another program, which takes so much of the GPU once the server's script marks `go`."""
    (folder := sim.folder / "neighbour").mkdir()
    steps = [
        step("wait_for", name=str(sim.stage / "go")),
        step("allocate_on_gpu", mib=mib),
        step("mark", name=str(sim.stage / "taken")),
    ]
    (folder / "script.json").write_text(json.dumps({"startup": steps}))
    sim.spawn([*sim.server_command(free_port())[:-1], folder])


def test_the_figure_is_the_one_that_nvidia_smi_gives(sim):
    sim.script("startup", step("allocate_on_gpu", mib=1024))
    sim.script(2, step("sleep", seconds=1), step("mark", name="holding"), step("wait_for", name="seen"))
    process = sim.start("run", sim.arm(gates={"max_gpu_memory": "4GiB"}), "--json")
    sim.reached("holding")
    (held_mib,) = nvidia_smi("--query-compute-apps=used_memory")
    (sim.stage / "seen").touch()
    result = sim.finish(process)

    assert (result.code, gpu_gate(result)["status"]) == (0, "pass")
    assert gpu_gate(result)["observed"] == pytest.approx(int(held_mib) * MIB, abs=16 * MIB)
    assert result.json["host"]["gpus"] == nvidia_smi("--query-gpu=name")
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.parametrize("in_worker", [False, True])
def test_a_server_that_grows_past_the_limit_is_stopped_and_the_gpu_is_freed(sim, in_worker):
    growth = step("allocate_on_gpu", mib=4096, step_mib=16, pause_s=0.01)
    sim.script(2, step("worker", steps=[growth]) if in_worker else growth, step("hang"))
    result = sim.run(gates={"max_gpu_memory": "2GiB"})

    assert (result.code, result.json["resource_gate"]["stop_reason"]) == (3, "gpu_memory_above_2GiB")
    assert result.json["promotion"]["status"] == "rejected"
    assert 2 * GIB < gpu_gate(result)["observed"] < 4 * GIB
    assert nvidia_smi("--query-compute-apps=pid") == []


@pytest.mark.parametrize("server_mib", [0, 256])
def test_a_neighbour_is_not_charged_to_the_server(sim, server_mib):
    start_neighbour(sim, mib=3072)
    own = [step("allocate_on_gpu", mib=server_mib)] if server_mib else []
    sim.script("startup", step("mark", name="go"), step("wait_for", name="taken"), step("sleep", seconds=0.5), *own)
    sim.script(2, step("sleep", seconds=0.5))
    result = sim.run(gates={"max_gpu_memory": "2GiB"})

    assert result.code == 0
    assert server_mib * MIB <= gpu_gate(result)["observed"] <= (server_mib and server_mib * MIB + CONTEXT_BYTES)


def test_guard_stops_any_command_and_traces_it_by_process(sim):
    sim.script("startup", step("allocate_on_gpu", mib=4096, step_mib=16, pause_s=0.01))
    trace = sim.folder / "trace.jsonl"
    result = sim.cli("guard", "--max-gpu-memory", "2GiB", "--trace", trace, "--", *sim.server_command(free_port()))

    assert result.code == 3
    assert BY_PROCESS in {row.get("gpu_memory_source") for row in rows_of(trace)}


@pytest.mark.parametrize("pause_s", [0.01, 0])
def test_an_allocator_is_stopped_every_time(sim, pause_s):
    sim.script("startup", step("allocate_on_gpu", mib=4096, step_mib=16, pause_s=pause_s))
    past_mib = []
    for trace in (sim.folder / f"trace-{number}.jsonl" for number in range(10)):
        command = sim.server_command(free_port())
        assert sim.cli("guard", "--max-gpu-memory", "2GiB", "--trace", trace, "--", *command).code == 3
        past_mib.append(max(row["gpu_memory_bytes"] or 0 for row in rows_of(trace)) // MIB - 2048)
    print(f"16 MiB every {pause_s} s: median {median(past_mib)} MiB past the limit, of {sorted(past_mib)}")


@pytest.fixture
def torch_server(sim):
    """Gives the command of the PyTorch stand-in. The host is the real one, so the trials run."""
    if not (python := os.environ.get("TEST_TORCH_PYTHON")):
        pytest.skip("TEST_TORCH_PYTHON names no Python that has PyTorch")
    del sim.env["CAMPAIGN_HOST_PROBE"]
    script = shutil.copy(HERE / "torch_server.py", sim.folder)
    return lambda *options, port="{port}": [python, script, *map(str, (port, *options))]


def run_on_the_corpus(sim, command):
    return sim.run(cases=None, server={"command": command}, gates={"max_gpu_memory": "4GiB"})


@pytest.mark.parametrize(("leak_kib", "status"), [(0, "pass"), (4096, "fail"), (1536, "fail")])
def test_a_leak_behind_pytorchs_allocator_is_found(sim, torch_server, leak_kib, status):
    result = run_on_the_corpus(sim, torch_server("--leak-kib", leak_kib))
    print(trial := result.json["trials"]["memory_growth"])
    assert (result.code, gpu_gate(result)["status"], trial["status"]) == (0, "pass", status)


def test_a_server_that_sleeps_on_its_gpu_and_asks_a_database_is_the_engine(sim, torch_server):
    command = [sys.executable, "-S", HERE / "backend.py", "port", port := free_port(), 0, 0, 0]
    sim.spawn(command, stdout=subprocess.PIPE).stdout.readline()
    assert gpu_gate(run_on_the_corpus(sim, torch_server("--sleeps", "--database", port)))["status"] == "pass"


def test_a_proxy_that_holds_gpu_memory_is_not_the_engine(sim, torch_server):
    sim.spawn(torch_server("--sleeps", port=(port := free_port())))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens, "the server behind the proxy")
    assert gpu_gate(run_on_the_corpus(sim, torch_server("--backend", port)))["status"] == "not_applicable"
