"""Servers that are hard to kill or flood their log, and a disk that fills."""

import resource
import signal

import pytest
from simulator.driver import rows_of, step, wait_until
from simulator.mishaps import (
    aftermath,
    causes,
    guard_of,
    kill_both,
    kinds,
    linux_only,
    recover,
    release,
    start_held,
)

from monitors.server_log import HEAD_BYTES, TAIL_BYTES
from monitors.sizes import KIB, MIB

pytestmark = pytest.mark.long

FLOOD = step("say", text="x" * 1023, times=40 * KIB)
BREACH = [step("host", grow_swap_mib=513), step("hang")]


def behind_a_shell(sim, script='"$@"; exit $?'):
    return {"command": ["sh", "-c", script, "sh", *sim.server_command()]}


def end_by(mishap, sim, run):
    """Returns what `aftermath` should expect."""
    if mishap == "breach":
        sim.host(grow_swap_mib=513)
    elif mishap == "guard killed":
        guard_of(run).kill()
    elif mishap == "guard frozen":
        guard_of(run).suspend()
    elif mishap == "supervisor killed":
        run.kill()
    else:
        kill_both(run)
    recovered = sim.finish(run).code == -signal.SIGKILL
    if recovered:
        assert recover(sim) == ["sealed"]
    return {"outcome": "incomplete-resource" if mishap == "breach" else "interrupted", "recovered": recovered}


@pytest.mark.parametrize("mishap", ["breach", "guard killed", "guard frozen", "supervisor killed", "both killed"])
def test_a_stubborn_wrapped_server_with_an_escaped_worker(sim, mishap):
    sim.script("startup", step("ignore_term"), step("worker"))
    run = start_held(sim, before=[step("escape")], server=behind_a_shell(sim))
    wait_until(lambda: len(sim.survivors()) == 3, "the server and both workers")
    assert aftermath(sim, **end_by(mishap, sim, run))["resource_gate"]["managed_down_exit_code"] == 0


@pytest.mark.parametrize("mishap", ["breach", "guard killed", "both killed"])
def test_without_a_subreaper_workers_are_remembered(sim, mishap):
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:without_subreaper"
    run = start_held(sim, before=[step("escape", linger_s=1.5)], server=behind_a_shell(sim))
    assert len(sim.survivors()) == 2
    aftermath(sim, **end_by(mishap, sim, run))


@linux_only
def test_a_worker_that_escapes_once_nobody_is_watching(sim):
    sim.script(2, step("mark", name="held"), step("wait_for", name="go"), step("escape"), step("exit"))
    run = sim.start("run", sim.arm())
    sim.reached("held")
    (server,) = sim.survivors()
    kill_both(run)
    release(sim)
    wait_until(lambda: sim.survivors() and server not in sim.survivors(), "only the worker to be left")

    assert recover(sim) == ["sealed"]
    aftermath(sim, recovered=True)


def test_a_server_that_ignores_sigterm_and_forks_as_it_goes(sim):
    sim.script("term", step("ignore_term"), step("escape"), step("worker"), step("hang"))
    assert sim.run().code == 0
    assert len((sim.stage / "pids").read_text().splitlines()) == 3
    assert aftermath(sim, "complete", kept=3)["resource_gate"]["server_exit_code"] == -signal.SIGKILL


def test_a_wrapper_that_exits_leaves_its_server_guarded(sim):
    sim.script(2, step("allocate", mib=200), step("hang"))
    assert sim.run(server=behind_a_shell(sim, '"$@" &'), gates={"max_server_memory": "100MiB"}).code == 3
    aftermath(sim, "incomplete-resource")


def test_a_death_behind_a_wrapper_that_lives_on(sim):
    sim.script(2, step("exit", code=1))
    assert sim.run(server=behind_a_shell(sim, '"$@"; sleep 200')).code == 4
    assert causes(aftermath(sim, "incomplete-server")) == ["server_lost"]


def test_a_flood_keeps_its_start_and_end_and_counts_the_cut(sim):
    sim.script(1, step("say", text="first"), FLOOD, step("say", text="last"))
    assert sim.run().code == 0
    log, cut_bytes = (sim.latest / "server.log").read_bytes(), sim.assessment["server"]["log_cut_bytes"]

    assert cut_bytes == len("first\nlast\n") + 40 * MIB - HEAD_BYTES - TAIL_BYTES
    assert (log[:6], log[-5:], len(log) < HEAD_BYTES + TAIL_BYTES + KIB) == (b"first\n", b"last\n", True)
    assert f"{cut_bytes} bytes were cut".encode() in log
    aftermath(sim, "complete", kept=3)


def test_gating_goes_on_through_an_endless_flood(sim):
    endless = step("worker", steps=[FLOOD, step("mark", name="flooding"), step("say", text="y" * 999, times=10**9)])
    sim.script(2, endless, step("wait_for", name="flooding"), *BREACH)
    assert sim.run().code == 3
    assert aftermath(sim, "incomplete-resource")["server"]["log_cut_bytes"] > 0


def test_a_capped_log_says_so_though_its_guard_was_killed(sim):
    run = start_held(sim, before=[FLOOD])
    guard_of(run).kill()
    assert sim.finish(run).code == 5
    assert b"the log is capped here" in (sim.latest / "server.log").read_bytes()[HEAD_BYTES:]


def files_up_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_no_room_for_the_folder_makes_no_run(sim):
    result = sim.cli("run", sim.arm(), preexec_fn=files_up_to(64 * KIB))
    assert (result.code, "cannot make a run" in result.stderr) == (2, True)
    assert (list(sim.runs.iterdir()), recover(sim), (sim.stage / "pids").exists()) == ([], [], False)


@pytest.mark.parametrize("overflow", [[step("answer", seconds=30)], [FLOOD, step("hang")]], ids=["audio", "the log"])
def test_no_room_for(sim, overflow):
    sim.script(2, *overflow)
    assert sim.cli("run", sim.arm(), preexec_fn=files_up_to(MIB)).code == 5
    assessment = aftermath(sim)
    assert (causes(assessment), kinds(assessment), len(sim.requests)) == (["write_failure"], ["aborted", "not_run"], 3)


@linux_only
def test_a_breach_that_the_guard_cannot_write_still_reaches_the_assessment(sim):
    sim.script("term", *BREACH)
    run = start_held(sim)
    half_a_row_more = (sim.latest / "guard.jsonl").stat().st_size + 20
    wait_until(lambda: (sim.latest / "resource-trace.jsonl").stat().st_size > half_a_row_more, "a trace past the limit")
    guard_of(run).rlimit(resource.RLIMIT_FSIZE, (half_a_row_more, half_a_row_more))

    assert sim.finish(run).code == 3
    assessment = aftermath(sim, "incomplete-resource")
    assert causes(assessment) == ["write_failure", "breach"]
    assert all(row["swap_growth_bytes"] == 0 for row in rows_of(sim.latest / "resource-trace.jsonl"))
    assert not any("damaged" in words for words in assessment["limitations"])


@linux_only
@pytest.mark.parametrize(
    ("room", "outcome"), [(64 * KIB, "complete"), (KIB, "interrupted")], ids=["assessment", "fingerprint too"]
)
def test_a_run_with_no_room_for_its_seal_is_sealed_later(sim, room, outcome):
    sim.script("term", step("mark", name="held"), step("wait_for", name="go"), step("exit"))
    run = sim.start("run", sim.arm(description="long " * 16 * KIB))  # the assessment repeats it
    sim.reached("held")
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (room, room))
    release(sim)
    result = sim.finish(run)

    assert (result.code, "then run `campaign recover`" in result.stderr) == (5, True)
    assert sim.cli("recover", preexec_fn=files_up_to(2 * KIB)).code == 1
    assert recover(sim) == ["sealed"]
    aftermath(sim, outcome, kept=3, recovered=True)
