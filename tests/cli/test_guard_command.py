"""`campaign guard -- COMMAND`."""

import os
import signal
import subprocess
import sys
import time

import pytest
from simulator.driver import PATIENCE_S, free_port, rows_of, step, wait_until
from simulator.mishaps import HOLD, freeze, guard_of, kill_both, recover, release


def guarding(sim, *steps, flags=()):
    sim.script("startup", *steps)
    return sim.start("guard", *flags, "--", *sim.server_command(free_port()))


def held(sim, *before):
    process = guarding(sim, *before, *HOLD, step("exit", code=7))
    sim.reached("held")
    return process


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -9 $$", 137)])
def test_the_exit_status_is_passed_on(sim, script, status):
    result = sim.cli("guard", "--", "sh", "-c", script)
    (trace,) = sim.runs.iterdir()
    assert (result.code, result.stdout) == (status, "")
    assert result.stderr == f"campaign: the trace is in runs/{trace.name}\n"
    assert list((sim.home / "active").iterdir()) == []


def test_streams_arguments_folder_and_environment_pass_through(sim):
    sim.env["ANYTHING"] = "kept"
    script = 'cat; printf "|%s" "$@" "$ANYTHING" "$(pwd -P)"; echo aside >&2'
    words, everything = ["--trace", "--", "", "a b", os.fsdecode(b"\xff")], bytes(range(256)) * 1000
    process = sim.start("guard", "--", "sh", "-c", script, "sh", *words, stdin=subprocess.PIPE, text=False)
    stdout, stderr = process.communicate(everything, timeout=PATIENCE_S)

    assert stdout == everything + os.fsencode("|".join(["", *words, "kept", str(sim.folder.resolve())]))
    assert (process.returncode, stderr.startswith(b"aside\n")) == (0, True)


def test_the_shells_other_descriptors_pass_through_and_ours_do_not(sim):
    probe = "import os; os.write(7, str([n for n in range(3, 64) if os.path.exists(f'/dev/fd/{n}')]).encode())"
    command = [sys.executable, "-m", "campaign", "guard", "--trace", "/dev/fd/8", "--", sys.executable, "-c", probe]
    assert sim.spawn(["sh", "-c", 'exec "$@" 7>seen 8>trace', "sh", *command]).wait(PATIENCE_S) == 0
    assert (sim.folder / "seen").read_text() == "[7, 8]"
    assert rows_of(sim.folder / "trace")[0]["phase"] == "baseline"


def test_a_reader_who_leaves_ends_the_command_as_in_a_shell(sim):
    process = sim.start("guard", "--", "yes")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert process.wait(PATIENCE_S) == 128 + signal.SIGPIPE


def test_a_breach_stops_the_command_and_its_trace_replays(sim):
    limit = ["--max-server-memory", "100MiB"]
    steps = [step("ignore_term"), step("escape"), step("worker", steps=[step("allocate", mib=200)]), step("hang")]
    result = sim.finish(guarding(sim, *steps, flags=[*limit, "--trace", "deep/trace.jsonl"]))

    assert (result.code, result.stdout, sim.survivors()) == (3, "", [])
    assert "stopped (server_memory_above_100MiB)" in result.stderr
    replayed = sim.cli("replay", "deep/trace.jsonl", *limit, "--json")
    assert (replayed.code, replayed.json["stop_reason"]) == (3, "server_memory_above_100MiB")


def test_the_default_gates_apply_to_a_command_that_exits_at_once(sim):
    result = sim.finish(guarding(sim, step("host", grow_swap_mib=513), step("exit")))
    assert (result.code, "other programs may have contributed" in result.stderr) == (3, True)


def test_a_gate_that_cannot_fire_is_announced(sim):
    sim.host(swap_room_mib=0)
    assert "the swap growth gate does not apply: no swap is available" in sim.cli("guard", "--", "true").stderr


def test_workers_do_not_outlive_the_command(sim):
    result = sim.finish(guarding(sim, step("escape"), step("worker"), step("exit")))
    assert (result.code, sim.survivors()) == (0, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_the_command_its_chance_to_tidy_up(sim, number):
    sim.script("term", step("say", text="tidied"), step("exit"))
    process = held(sim)
    os.killpg(process.pid, number)
    result = sim.finish(process)
    assert (result.code, result.stdout, sim.survivors()) == (5, "tidied\n", [])
    assert f"stopped: campaign received {number.name}" in result.stderr


def test_the_command_never_runs_on_unguarded(sim):
    process = held(sim, step("escape"))
    guard_of(process).kill()
    result = sim.finish(process)
    assert (result.code, "stopped: the guard died" in result.stderr, sim.survivors()) == (5, True, [])


def test_the_command_ends_with_a_killed_campaign(sim):
    held(sim).kill()
    wait_until(lambda: not sim.survivors(), "the command to end")
    assert recover(sim) == ["cleaned"]


def test_recovery_kills_a_command_that_lost_both_watchers(sim):
    kill_both(held(sim, step("escape")))
    assert len(sim.survivors()) == 2
    assert (recover(sim), sim.survivors()) == (["cleaned"], [])


def test_a_short_pause_spoils_nothing_where_nothing_is_timed(sim):
    process = held(sim)
    freeze(process.pid)
    time.sleep(0.4)
    process.send_signal(signal.SIGCONT)
    release(sim)
    assert sim.finish(process).code == 7


def test_a_blind_guard_is_no_success(sim):
    result = sim.finish(guarding(sim, step("host", broken=True), step("exit")))
    assert (result.code, "could not read" in result.stderr) == (5, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_a_trace_that_cannot_be_written_stops_the_command(sim):
    result = sim.finish(guarding(sim, step("hang"), flags=["--trace", "/dev/full"]))
    assert (result.code, "No space left" in result.stderr, sim.survivors()) == (5, True, [])


def test_a_program_that_cannot_start(sim):
    (script := sim.folder / "script").write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    result = sim.cli("guard", "--", "./script")
    assert (result.code, "could not be started" in result.stderr) == (126, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--"], "needs a command"),
        (["--", "no-such-program"], "was not found"),
        (["--max-server-memory", "512", "--", "touch", "ran"], "MiB"),
        (["--min-free-percent", "99", "--", "touch", "ran"], "already beyond a gate"),
        (["--trace", "precious", "--", "touch", "ran"], "exists"),
        (["--trace", "scratch", "--", "touch", "ran"], "choose another place"),
    ],
)
def test_bad_input_runs_nothing(sim, arguments, words):
    (sim.folder / "precious").write_text("kept")
    result = sim.cli("guard", *arguments)
    assert (result.code, words in result.stderr, (sim.folder / "ran").exists()) == (2, True, False), result
    assert (sim.folder / "precious").read_text() == "kept"
