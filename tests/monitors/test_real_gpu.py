"""The GPU probe and its gate on a real NVIDIA driver: `pytest -m gpu -s`. No test holds more than 5 GiB of the GPU."""

import json
import shutil
import subprocess

import pytest
from simulator.driver import HERE, free_port, rows_of, step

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
    assert server_mib * MIB <= gpu_gate(result)["observed"] <= server_mib * MIB + CONTEXT_BYTES


def test_guard_stops_any_command_and_traces_it_by_process(sim):
    sim.script("startup", step("allocate_on_gpu", mib=4096, step_mib=16, pause_s=0.01))
    trace = sim.folder / "trace.jsonl"
    result = sim.cli("guard", "--max-gpu-memory", "2GiB", "--trace", trace, "--", *sim.server_command(free_port()))

    assert result.code == 3
    assert BY_PROCESS in {row.get("gpu_memory_source") for row in rows_of(trace)}
