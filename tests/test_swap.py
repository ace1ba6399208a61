"""Real runs on a real kernel that runs short of memory, inside a throwaway guest: `make test-swap`."""

import platform
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from simulator.driver import rows_of, step
from simulator.host import MIB

pytestmark = [
    pytest.mark.swap,
    pytest.mark.timeout(600),
    pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="swapbox needs x86-64 Linux"),
]

SWAPBOX = Path(__file__).with_name("swapbox")
RAM_MIB = 512
WITH_A_USERS_LOCK_ALLOWANCE = f"prlimit --memlock={8 * MIB} setpriv --bounding-set -ipc_lock"  # the guest runs as root
# The guest rereads evicted code over 9p, far more slowly than from any disk, so it is told to swap instead.
SPARE_CODE_PAGES = "echo 200 >/proc/sys/vm/swappiness"
LIST_PROGRAMS = "for p in /proc/[0-9]*; do readlink $p/exe; done"  # kernel threads have none


@pytest.fixture
def run_in_guest(sim, program):
    """Runs an arm with the real probe. Returns the exit status, and the Python processes that outlived it."""
    for name in ("qemu-system-x86_64", "busybox", "cpio"):
        program(name)

    def run(arm, *, prelude=""):
        campaign = shlex.join(["env", f"CAMPAIGN_HOME={sim.home}", sys.executable, "-m", "campaign", "run", str(arm)])
        campaign = f"{WITH_A_USERS_LOCK_ALLOWANCE} {campaign}"
        # The guest's console is a terminal; a pipe gets plain lines.
        command = f"{campaign} 2>&1 | cat; status=${{PIPESTATUS[0]}}"
        script = "\n".join([SPARE_CODE_PAGES, prelude, command, f"{LIST_PROGRAMS} >programs", "exit $status"])
        options = ["--ram", str(RAM_MIB), "--timeout", "500", "--rw", str(sim.folder)]
        status = subprocess.call([SWAPBOX, *options, "--", "bash", "-c", script], cwd=sim.folder)
        (sim.stage / "pids").unlink(missing_ok=True)  # the guest's numbers name strangers here
        programs = [Path(path).name for path in (sim.folder / "programs").read_text().splitlines()]
        assert "bash" in programs
        return status, [name for name in programs if name.startswith("python")]

    yield run
    (sim.stage / "pids").unlink(missing_ok=True)


def test_a_server_that_pushes_the_host_into_swap_is_stopped(sim, run_in_guest):
    sim.script(2, step("worker"), step("allocate", mib=2048), step("hang"))
    status, survivors = run_in_guest(sim.arm(gates={"min_free_percent": "off"}))  # on Linux that gate fires first
    assessment = sim.assessment
    gate = assessment["resource_gate"]
    print(
        f"\nswap growth peaked at {gate['max_observed_host_swap_growth_bytes'] / MIB:.1f} MiB;"
        f" SIGKILL after {gate['breach'] and gate['breach']['reaction_ms']} ms; down in {gate['down_s']} s;"
        f" longest gap {gate['longest_sample_gap_ms']} ms"
    )

    assert (status, survivors) == (3, [])
    assert (assessment["outcome"], gate["stop_reason"]) == ("incomplete-resource", "swap_growth_above_512MiB")
    assert (gate["breach"]["phase"], gate["breach"]["case_id"]) == ("warm", "case-2")
    assert [case["failure"]["kind"] for case in assessment["tts"]["failed_warm_cases"]] == ["aborted", "not_run"]
    assert (gate["server_exit_code"], gate["managed_down_exit_code"], gate["pressure"]["oom_kills"]) == (-9, 0, 0)
    assert gate["sources"]["swap_used_bytes"].startswith("/proc/meminfo")
    assert gate["max_observed_server_swap_bytes"] > 256 * MIB
    assert sim.cli("verify", "latest").code == 0


def test_a_cgroup_limit_is_felt_before_the_kernel_enforces_it(sim, run_in_guest):
    confine = f"""
        cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control && mkdir -p tight/leaf &&
        echo {320 * MIB} >tight/memory.max && echo 0 >tight/memory.swap.max && echo $$ >tight/leaf/cgroup.procs &&
        cd - >/dev/null || exit 99
    """
    sim.script(2, step("allocate", mib=2048), step("hang"))
    status, survivors = run_in_guest(sim.arm(), prelude=confine)
    host, gate = sim.assessment["host"], sim.assessment["resource_gate"]

    assert (status, survivors, gate["stop_reason"]) == (3, [], "free_memory_below_15_percent")
    assert (host["cgroup_version"], host["cgroup_limit_bytes"]) == (2, 320 * MIB)
    assert (gate["breach"]["case_id"], gate["pressure"]["oom_kills"]) == ("case-2", 0)
    assert {found["name"]: found["status"] for found in gate["gates"]}["max_swap_growth"] == "not_applicable"
    assert rows_of(sim.latest / "resource-trace.jsonl")[0]["swap_room_bytes"] == 0
    assert sim.cli("verify", "latest").code == 0
