"""Real runs on a real kernel that runs short of memory, inside a throwaway guest: `make test-swap`."""

import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from simulator import containers
from simulator.driver import HERE, free_port, rows_of, step
from simulator.host import MIB
from simulator.paths import REPOSITORY

pytestmark = [
    pytest.mark.swap,
    pytest.mark.timeout(1000),
    pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="swapbox needs x86-64 Linux"),
]

SWAPBOX = REPOSITORY / "tests" / "swapbox"
RAM_MIB = 512
WITH_A_USERS_LOCK_ALLOWANCE = f"prlimit --memlock={8 * MIB} setpriv --bounding-set -ipc_lock"  # the guest runs as root
# The guest rereads evicted code over 9p, far more slowly than from any disk, so it is told to swap instead.
SPARE_CODE_PAGES = "echo 200 >/proc/sys/vm/swappiness"
DISK = "/dev/vda"  # the guest's swap, or with swap off a disk to keep a model on
NO_SWAP = f"busybox swapoff {DISK}"
PATIENT = {"timeout_s": 280, "cold_timeout_s": 280}
REMEDY = {"field": "max_tokens", "values": [512]}
LIST_PROGRAMS = "for p in /proc/[0-9]*; do readlink $p/exe; done"  # kernel threads have none


@pytest.fixture(scope="module")
def self_tests(tmp_path_factory):
    """What the first guest's self-test found. Every guest is the same kind of host."""
    return tmp_path_factory.mktemp("self-tests")


@pytest.fixture
def in_guest(sim, program, self_tests):
    """Runs a script, in which `campaign` has the real probe. Returns its status, and the Pythons that outlived it."""
    for name in ("qemu-system-x86_64", "busybox", "cpio"):
        program(name)
    sim.home.mkdir(mode=0o700, exist_ok=True)
    shutil.copytree(self_tests, sim.home / "self-tests", dirs_exist_ok=True)

    def run(*lines, options=("--ram", RAM_MIB, "--timeout", 900)):
        campaign = shlex.join(["env", f"CAMPAIGN_HOME={sim.home}", sys.executable, "-m", "campaign"])
        # The guest's console is a terminal; a pipe gets plain lines.
        piped = f'{WITH_A_USERS_LOCK_ALLOWANCE} {campaign} "$@" 2>&1 | cat; status=${{PIPESTATUS[0]}}'
        ending = ["for job in $(jobs -p); do kill -9 $job; wait $job; done 2>/dev/null", f"{LIST_PROGRAMS} >programs"]
        script = "\n".join([SPARE_CODE_PAGES, f"campaign() {{ {piped}; }}", *lines, *ending, "exit $status"])
        command = [SWAPBOX, *map(str, options), "--rw", sim.folder, "--", "bash", "-c", script]
        status = subprocess.call(command, cwd=sim.folder)
        (sim.stage / "pids").unlink(missing_ok=True)  # the guest's numbers name strangers here
        programs = [Path(path).name for path in (sim.folder / "programs").read_text().splitlines()]
        assert "bash" in programs
        return status, [name for name in programs if name.startswith("python")]

    yield run
    shutil.copytree(sim.home / "self-tests", self_tests, dirs_exist_ok=True)
    (sim.stage / "pids").unlink(missing_ok=True)


@pytest.fixture
def run_in_guest(in_guest):
    return lambda arm, prelude="": in_guest(prelude, shlex.join(["campaign", "run", str(arm)]))


def in_a_cgroup(limit_mib, *, swap="0"):
    return f"""
        cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control && mkdir -p tight/leaf &&
        echo {limit_mib * MIB} >tight/memory.max && echo {swap} >tight/memory.swap.max &&
        echo $$ >tight/leaf/cgroup.procs && cd - >/dev/null || exit 99
    """


def beside_a_neighbour(sim, habit, mib):
    command = shlex.join([sys.executable, "-S", str(HERE / "neighbour.py"), habit, str(mib), str(sim.stage)])
    return f"{command} &\nuntil [ -e {sim.stage}/neighbour-ready ]; do sleep 1; done"


def resource_stop(sim, ended):
    """The `resource_gate` of a run that must have been stopped, cleanly and verifiably."""
    assessment = sim.assessment
    gate = assessment["resource_gate"]
    print(f"\n{assessment['outcome_reason']}; {gate['pressure']}")
    assert (*ended, assessment["outcome"], gate["pass"]) == (3, [], "incomplete-resource", False)
    assert sim.cli("verify", "latest").code == 0
    return gate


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
    assert (gate["breach"]["caused_by"], assessment["promotion"]["status"]) == ("server", "rejected")
    assert sim.cli("verify", "latest").code == 0


def test_a_cgroup_limit_is_felt_before_the_kernel_enforces_it(sim, run_in_guest):
    sim.script(2, step("allocate", mib=2048), step("hang"))
    status, survivors = run_in_guest(sim.arm(), prelude=in_a_cgroup(320))
    host, gate = sim.assessment["host"], sim.assessment["resource_gate"]

    assert (status, survivors, gate["stop_reason"]) == (3, [], "free_memory_below_15_percent")
    assert (host["cgroup_version"], host["cgroup_limit_bytes"]) == (2, 320 * MIB)
    assert (gate["breach"]["case_id"], gate["pressure"]["oom_kills"]) == ("case-2", 0)
    assert {found["name"]: found["status"] for found in gate["gates"]}["max_swap_growth"] == "not_applicable"
    assert rows_of(sim.latest / "resource-trace.jsonl")[0]["swap_room_bytes"] == 0
    assert sim.cli("verify", "latest").code == 0


def test_a_neighbour_that_frees_swap_does_not_hide_the_servers_own(sim, run_in_guest):
    sim.script(2, step("mark", name="go"), step("allocate", mib=2048), step("hang"))
    arm = sim.arm(gates={"min_free_percent": "off", "max_swap_growth": "192MiB"}, request=PATIENT)
    gate = resource_stop(sim, run_in_guest(arm, prelude=beside_a_neighbour(sim, "hide_swap", 400)))

    assert (gate["stop_reason"], gate["breach"]["caused_by"]) == ("swap_growth_above_192MiB", "server")
    assert gate["max_observed_host_swap_growth_bytes"] < 192 * MIB < gate["max_observed_server_swap_bytes"]
    assert sim.assessment["promotion"]["status"] == "rejected"


def test_swapped_pages_count_in_the_servers_size(sim, run_in_guest):
    sim.script(2, step("allocate", mib=640))
    gates = {"min_free_percent": "off", "max_swap_growth": "off", "max_server_memory": "560MiB"}
    gate = resource_stop(sim, run_in_guest(sim.arm(gates=gates, request=PATIENT)))

    assert gate["stop_reason"] == "server_memory_above_560MiB"
    assert RAM_MIB * MIB < gate["max_observed_server_memory_bytes"] < 660 * MIB


@pytest.mark.parametrize("limit", ["", in_a_cgroup(256)], ids=["host", "cgroup"])
def test_a_model_that_does_not_fit_thrashes_and_is_stopped(sim, run_in_guest, limit):
    sim.script("every", step("read_model", path=DISK, mib=560 if not limit else 320))
    gate = resource_stop(sim, run_in_guest(sim.arm(request=PATIENT), prelude=f"{NO_SWAP}\n{limit}"))

    assert (gate["stop_reason"], gate["breach"]["caused_by"]) == ("memory_stall_above_2_percent", "server")
    assert (gate["breach"]["phase"], "cgroup" in gate["thrashing"]["source"]) == ("warm", bool(limit))
    assert gate["minimum_observed_free_percentage"] > 15


def test_a_model_that_fits_its_cgroup_loads_from_a_cold_disk_and_is_not_stopped(sim, run_in_guest):
    """The cgroup starts full of other cache, so the load stalls; and the model, read again and again, is active."""
    sim.script("every", step("read_model", path=DISK, mib=250))
    fill_the_cache = f"exec 8<{DISK}; dd if={DISK} of=/dev/null bs=1M skip=1024 count=400 status=none"
    ended = run_in_guest(sim.arm(request=PATIENT), prelude="\n".join([NO_SWAP, in_a_cgroup(380), fill_the_cache]))
    gate = sim.assessment["resource_gate"]
    print(f"\n{gate['minimum_observed_free_percentage']}% free at least; {gate['pressure']}")

    assert (*ended, gate["pass"], gate["thrashing"]["status"]) == (0, [], True, "pass")
    assert gate["pressure"]["full_stalled_s"] > 0
    assert gate["max_observed_server_memory_bytes"] > 250 * MIB


@pytest.mark.parametrize(
    ("habit", "mib", "reason"), [("take", 380, "free_memory_below_15_percent"), ("reread", 600, "memory_stall")]
)
def test_a_stop_that_a_neighbour_caused_rejects_nothing(sim, run_in_guest, habit, mib, reason):
    sim.script(2, step("mark", name="go"), step("hang"))
    arm = sim.arm(request=PATIENT | {"body": {"max_tokens": 1024}}, remedy=REMEDY)
    prelude = f"{NO_SWAP if habit == 'reread' else ''}\n{beside_a_neighbour(sim, habit, mib)}"
    gate = resource_stop(sim, run_in_guest(arm, prelude=prelude))

    assert gate["stop_reason"].startswith(reason)
    assert (gate["breach"]["caused_by"], sim.assessment["promotion"]["status"]) == ("others", "pending")
    assert sim.assessment["bounded_remedy_observation"]["status"] == "no_proposal"


def test_a_server_whose_memory_is_a_file_in_dev_shm_is_rejected(sim, run_in_guest):
    fill = 'head -c 440M </dev/zero >/dev/shm/model; exec "$@"'
    arm = sim.arm(server={"command": ["sh", "-c", fill, "sh", *sim.server_command()]}, request=PATIENT)
    prelude = "mkdir -p /dev/shm; mount -t tmpfs -o size=450M tmpfs /dev/shm"
    gate = resource_stop(sim, run_in_guest(arm, prelude=prelude))

    assert (gate["breach"]["caused_by"], sim.assessment["promotion"]["status"]) == ("server", "rejected")
    assert gate["max_observed_server_memory_bytes"] < 32 * MIB


def test_a_server_that_the_kernel_kills_for_a_neighbours_memory_is_not_rejected(sim, run_in_guest):
    """They share a cgroup that the guard is not in, so no gate sees it fill."""
    join = "echo $$ >/sys/fs/cgroup/shared/cgroup.procs"
    prelude = f"""
        cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control && mkdir shared &&
        echo 256M >shared/memory.max && echo 0 >shared/memory.swap.max && cd - >/dev/null || exit 99
        {beside_a_neighbour(sim, "take", 232)}
        echo $! >/sys/fs/cgroup/shared/cgroup.procs
    """
    sim.script(2, step("allocate", mib=32), step("mark", name="go"), step("hang"))
    command = ["sh", "-c", f'{join}; echo 1000 >/proc/self/oom_score_adj; exec "$@"', "sh", *sim.server_command()]
    arm = sim.arm(server={"command": command}, gates={"min_free_percent": "off"}, request=PATIENT)
    ended = run_in_guest(arm, prelude=prelude)
    gate, promotion = sim.assessment["resource_gate"], sim.assessment["promotion"]
    print(f"\n{promotion['blockers'][0]}")

    assert (*ended, gate["breach"], gate["server_exit_code"]) == (4, [], None, -9)
    assert gate["pressure"]["oom_kills"] in (1, 2)  # the kernel may go on to kill the neighbour
    assert (promotion["status"], "other programs took the memory" in promotion["blockers"][0]) == ("pending", True)


def test_a_supervisor_that_gets_no_memory_is_a_resource_stop(sim, run_in_guest):
    """Once the server is at work, the supervisor is left alone in a cgroup, which the kernel then throttles."""
    starve = f"""
        cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control && mkdir lean && echo 0 >lean/memory.swap.max
        (
            until [ -e {sim.stage}/go ]; do sleep 1; done
            for pid in $(cat lean/cgroup.procs); do
                grep -qzx campaign /proc/$pid/cmdline || echo $pid >cgroup.procs
            done
            echo 4M >lean/memory.high
            until grep -qs '"stop"' {sim.runs}/*/guard.jsonl; do sleep 1; done
            echo max >lean/memory.high
        ) &
        echo $$ >lean/cgroup.procs && cd - >/dev/null
    """
    sim.script(2, step("mark", name="go"), step("hang"))
    gate = resource_stop(sim, run_in_guest(sim.arm(request=PATIENT), prelude=starve))

    assert (gate["stop_reason"], gate["breach"]["case_id"]) == ("starved_of_memory", "case-2")


def test_swap_that_the_host_does_not_show_is_read_from_the_cgroup(sim, run_in_guest):
    hide_swap = (
        "sed -E 's/^(Swap(Total|Free):).*/\\1 0 kB/' /proc/meminfo >/meminfo; mount --bind /meminfo /proc/meminfo"
    )
    sim.script(2, step("allocate", mib=2048), step("hang"))
    arm = sim.arm(gates={"min_free_percent": "off", "max_swap_growth": "128MiB"}, request=PATIENT)
    gate = resource_stop(sim, run_in_guest(arm, prelude=f"{in_a_cgroup(256, swap='max')}\n{hide_swap}"))

    assert (gate["stop_reason"], sim.assessment["host"]["swap_total_bytes"]) == ("swap_growth_above_128MiB", 0)
    assert gate["max_observed_host_swap_growth_bytes"] > 100 * MIB


STEADY = ("--steady", "--ram", 1536, "--swap", 0, "--timeout", 2400)  # an engine has timeouts of its own
# The guest's root is a chroot, with no firewall.
START_ENGINE = {
    "docker": """
        mkdir -p /var/lib/docker && mount -t tmpfs docker /var/lib/docker
        DOCKER_RAMDISK=1 dockerd --iptables=false --storage-driver=vfs >dockerd.log 2>&1 &
        until [ -S /run/docker.sock ] && docker ps; do kill -0 $! || exit 99; sleep 5; done
    """,
    "podman": """
        printf '[engine]\\nno_pivot_root=true\\ncgroup_manager="cgroupfs"\\nevents_logger="none"\\n' >/engine.conf
        printf '[storage]\\ndriver="vfs"\\nrunroot="/dev/shm/run"\\ngraphroot="/dev/shm/store"\\n' >/storage.conf
        export CONTAINERS_CONF=/engine.conf CONTAINERS_STORAGE_CONF=/storage.conf
    """,
}
MAKE_IMAGE = "mkdir /image && cp $(command -v busybox) /image && tar -cC /image . | {} import - tts >image"
LIST_CONTAINERS = "{} ps -a --format '{{{{.Names}}}} {{{{.Status}}}}' >containers"
NETWORK = {"docker": ["-p", "127.0.0.1:{port}:{port}"], "podman": ["--network=host"]}
IMAGE = ["--volume=/:/host", "tts", "/busybox", "chroot", "/host"]  # it holds only busybox, and borrows our Python


def containers_left(sim):
    return [line.split()[:2] for line in (sim.folder / "containers").read_text().splitlines()]


@pytest.mark.timeout(2500)
@pytest.mark.parametrize(("engine", "daemon"), [("docker", "dockerd"), ("podman", "podman")])
def test_a_breach_stops_the_container_that_the_arm_launched_and_no_other(sim, in_guest, program, engine, daemon):
    program(daemon)
    sim.script("startup", step("bind", address="0.0.0.0"))
    sim.script(2, step("allocate", mib=128), step("hang"))
    command = [engine, "run", "--rm", *NETWORK[engine], *IMAGE, *sim.server_command()]
    sim.arm(server={"command": command}, gates={"max_server_memory": "64MiB"})
    taken = [engine, "run", "-d", "--name=stranger", *command[3:]]
    sim.arm("taken", server={"command": taken, "stop_command": [engine, "rm", "-f", "stranger"]})
    ended = in_guest(
        START_ENGINE[engine],
        MAKE_IMAGE.format(engine),
        f"{engine} run -d --name stranger --network=none tts /busybox sleep 9000 || exit 99",
        "campaign run taken.toml --runs-dir refused >taken",
        "campaign run arm.toml",
        LIST_CONTAINERS.format(engine),
        options=STEADY,
    )
    gate = resource_stop(sim, ended)
    print(f"stopped at {gate['max_observed_server_memory_bytes'] / MIB:.0f} MiB; down in {gate['down_s']} s")

    assert (gate["stop_reason"], gate["breach"]["case_id"]) == ("server_memory_above_64MiB", "case-2")
    assert "exited with status 125" in (sim.folder / "taken").read_text()
    assert (gate["managed_down_exit_code"], containers_left(sim)) == (0, [["stranger", "Up"]])
    assert (sim.folder / "image").read_text().split() == [sim.assessment["fingerprint"]["image"]["id"]]


@pytest.mark.timeout(2500)
@pytest.mark.parametrize(("engine", "daemon"), [("docker", "dockerd"), ("podman", "podman")])
def test_a_named_container_behind_a_proxy_is_measured_and_left_running(sim, in_guest, program, engine, daemon):
    program(daemon)
    sim.script("startup", step("bind", address="0.0.0.0"), step("route", path="/health"))
    sim.script("cold", step("compute", cpu_s=0.2))
    sim.script(2, step("allocate", mib=128), step("hang"))
    inner, outer = 5000, 5001
    network = [word.format(port=inner) for word in NETWORK[engine]]
    server = {"command": None, "url": f"http://127.0.0.1:{outer}", "container": "voice"}
    sim.arm(server=server, gates={"max_server_memory": "64MiB"})
    status, _ = in_guest(
        START_ENGINE[engine],
        MAKE_IMAGE.format(engine),
        shlex.join([engine, "run", "-d", "--name=voice", *network, *IMAGE, *sim.server_command(inner)]),
        f"{shlex.join([sys.executable, '-S', containers.__file__])} relay {outer} {inner} lazy &",
        f"curl -sf --retry 60 --retry-delay 1 --retry-all-errors {server['url']}/health || exit 99",
        "campaign run arm.toml",
        LIST_CONTAINERS.format(engine),
        options=STEADY,
    )
    gate, assessment = resource_stop(sim, (status, [])), sim.assessment

    assert (gate["stop_reason"], gate["breach"]["case_id"]) == ("server_memory_above_64MiB", "case-2")
    assert (assessment["promotion"]["status"], containers_left(sim)) == ("rejected", [["voice", "Up"]])
    assert (sim.folder / "image").read_text().split() == [assessment["fingerprint"]["image"]["id"]]


START_SYSTEMD = """
    mkdir -p /run/systemd/system /run/user/0 /sys/fs/cgroup/user && echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    export XDG_RUNTIME_DIR=/run/user/0 SYSTEMD_IGNORE_CHROOT=1
    (echo $BASHPID >/sys/fs/cgroup/user/cgroup.procs; exec /lib/systemd/systemd --user --unit=paths.target) &
    until [ -S /run/user/0/systemd/private ]; do kill -0 $! || exit 99; sleep 1; done
"""


@pytest.mark.timeout(2500)
def test_systemd_runs_an_export_within_its_limit_and_campaign_finds_the_unit(sim, in_guest, program):
    program("systemctl")
    word, port, folder = "a  'b' \"c\" 5% %h $HOME ${USER} \\ ;\nd\té", free_port(), sim.folder / "in [1] 5% $x"
    server = {"command": [*sim.server_command(), word, "--api-key=sk-A7fQ29xLm4Zp81Vb"], "env": {"WORD": word}}
    sim.script("startup", step("route", path="/voices"))
    assert sim.run(server=server | {"setup": [{"path": "/voices", "body": {"name": word}}]}).code == 0
    exported = sim.cli("export", "latest", "--output", folder, "--port", port, "--force", "--json").json
    (folder / "secrets.env").write_text("SECRET_1='my $key'\n")
    (sim.stage / "asked.jsonl").unlink()
    sim.script(1, step("allocate", mib=256))
    sim.arm("running", server={"command": None, "url": exported["url"], "unit": "arm.service"})
    [request] = re.findall(r"^curl .*", (folder / "README.md").read_text(), re.MULTILINE)
    in_guest(
        START_SYSTEMD,
        f"mkdir -p ~/.config/systemd/user && cp {shlex.quote(str(folder))}/arm.service ~/.config/systemd/user/",
        "systemctl --user enable arm.service && systemctl --user restart arm.service",
        "pid=$(systemctl --user show --value -p MainPID arm.service); echo $pid >pid",
        "cat /proc/$pid/cmdline >cmdline; cat /proc/$pid/environ >environ",
        f"{request}; campaign check running.toml >checked",
        f"{request}-2; systemctl --user show -p Result arm.service >result",
        f"{request}-3 --retry 30 --retry-delay 1 --retry-all-errors; systemctl --user stop arm.service",
        options=STEADY,
    )
    found = {name: (sim.folder / name).read_text() for name in ("pid", "cmdline", "environ", "checked", "result")}

    assert found["cmdline"].split("\0")[:-1] == [*sim.server_command(port), word, "--api-key=my $key"]
    assert (f"WORD={word}" in found["environ"].split("\0"), rows_of(sim.stage / "asked.jsonl")[0]["body"]) == (
        True,
        {"name": word},
    )
    assert f"the unit that server.unit names: pid {found['pid']}" in found["checked"]
    assert (found["result"], sorted(path.name for path in sim.folder.glob("speech*"))) == (
        "Result=oom-kill\n",
        ["speech", "speech-3"],
    )
