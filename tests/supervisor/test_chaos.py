"""Runs harmed at random moments. CHAOS_ROUNDS sets how many, and CHAOS_SEED which; `-rP` shows each round's result."""

import os
import random
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
from simulator.driver import PATIENCE_S, rows_of, step, wait_until
from simulator.mishaps import aftermath, causes, guard_of, is_gone, kinds, recover

pytestmark = pytest.mark.long

ROUNDS = int(os.environ.get("CHAOS_ROUNDS", 6))
SEED = os.environ.get("CHAOS_SEED", "1")
CASES = 6
BREACH_CASE = 5

# Each is a list of (target, signal), sent in order, and seconds to wait between them.
BLOWS = {
    "ctrl-c": [("group", signal.SIGINT)],
    "ctrl-c-twice": [("group", signal.SIGINT), 0.02, ("group", signal.SIGINT)],
    "sigterm": [("supervisor", signal.SIGTERM)],
    "kill-supervisor": [("supervisor", signal.SIGKILL)],
    "kill-group": [("group", signal.SIGKILL)],
    "kill-guard": [("guard", signal.SIGKILL)],
    "kill-both": [("supervisor", signal.SIGSTOP), ("guard", signal.SIGKILL), ("supervisor", signal.SIGKILL)],
    "kill-guard-then-supervisor": [("guard", signal.SIGKILL), 0.1, ("supervisor", signal.SIGKILL)],
    "freeze-guard": [("guard", signal.SIGSTOP)],
    "freeze-guard-kill-supervisor": [("guard", signal.SIGSTOP), ("supervisor", signal.SIGKILL)],
    "pause-supervisor": [("supervisor", signal.SIGSTOP), 0.3, ("supervisor", signal.SIGCONT)],
}
SERVERS = {
    "plain": [],
    "worker": [step("worker")],
    "escaped-worker": [step("escape" if sys.platform == "linux" else "worker")],  # macOS needs time to see one
    "ignores-sigterm": [step("ignore_term")],
}
# A blow falls a random time after one of these, so that every stage is hit on a machine of any speed.
LANDMARKS = {
    "folder": lambda sim: any(sim.runs.glob("*")),
    "launch": lambda sim: (sim.stage / "pids").exists(),
    "cold": lambda sim: sim.requests,
    "warm": lambda sim: len(sim.requests) > 3,
    "teardown": lambda sim: any(b'"stopping"' in path.read_bytes() for path in sim.runs.glob("[!.]*/events.jsonl")),
    "seal": lambda sim: any(b'"down"' in path.read_bytes() for path in sim.runs.glob("[!.]*/guard.jsonl")),
}


def strike(run, guard, blow):
    for part in blow:
        with suppress(ProcessLookupError, PermissionError, psutil.NoSuchProcess):
            match part:
                case ("guard", number) if guard:
                    guard.send_signal(number)
                case ("supervisor", number):
                    run.send_signal(number)
                case ("group", number) if run.poll() is None:
                    os.killpg(run.pid, number)
                case float(seconds):
                    time.sleep(seconds)


def finished_rows(sim):
    return [row for path in sim.runs.glob("[!.]*/cases.jsonl") for row in rows_of(path)]


@pytest.mark.parametrize("round_number", range(ROUNDS))
def test_a_run_harmed_at_a_random_moment(sim, round_number):
    dice = random.Random(f"{SEED}/{round_number}")
    blow, server, landmark = (dice.choice(list(choices)) for choices in (BLOWS, SERVERS, LANDMARKS))
    wrapped, breaches, delay_s = dice.random() < 0.5, dice.random() < 0.25, 0.3 * dice.random() ** 3
    sim.script("startup", *SERVERS[server])
    sim.script("every", step("sleep", seconds=0.02))
    if breaches:
        sim.script(BREACH_CASE, step("host", grow_swap_mib=513), step("hang"))
    command = [*(["sh", "-c", '"$@"; exit $?', "sh"] if wrapped else []), *sim.server_command()]
    print(f"plan: {blow} {delay_s:.3f} s after {landmark}; server {server}, {wrapped=}, {breaches=}")

    run = sim.start("run", sim.arm(cases=CASES, server={"command": command}))
    wait_until(lambda: LANDMARKS[landmark](sim), landmark)
    time.sleep(delay_s)
    guard, finished_before = guard_of(run), finished_rows(sim)
    strike(run, guard, BLOWS[blow])
    was_killed = run.wait(PATIENCE_S) == -signal.SIGKILL
    assert was_killed or sim.survivors() == []
    was_sealed = any(sim.runs.glob("*/assessment.json"))
    assert was_sealed or was_killed
    statuses = recover(sim)
    sim.finish(run)
    assert guard is None or is_gone(guard)

    if not any(sim.runs.iterdir()):
        assert (statuses, (sim.stage / "pids").exists()) == (["cleaned"], False)
        print(f"result: {blow} no-run")
        return
    assert statuses in ([[], ["cleaned"]] if was_sealed else [["sealed"]])
    rows, outcome = finished_rows(sim), sim.assessment["outcome"]
    assert rows[: len(finished_before)] == finished_before
    assessment = aftermath(sim, outcome, kept=sum(not row["failure"] for row in rows[1:]), recovered=not was_sealed)
    assert_true_to_what_the_server_saw(sim, assessment, breaches=breaches)
    assert sim.cli("verify", "latest").code == 0
    if not was_killed:
        assert run.returncode == {"complete": 0, "incomplete-resource": 3, "interrupted": 5}[outcome]
    print(f"result: {blow} {outcome} {'at-once' if was_sealed else 'recovered'}")


def assert_true_to_what_the_server_saw(sim, assessment, *, breaches):
    outcome, gate, tts = assessment["outcome"], assessment["resource_gate"], assessment["tts"]
    received, unsent = max(0, len(sim.requests) - 1), kinds(assessment).count("not_run")

    assert outcome in ("interrupted", "incomplete-resource" if breaches else "complete"), assessment["stops"]
    assert kinds(assessment) in (["not_run"] * unsent, ["aborted", *["not_run"] * unsent])
    assert received - 1 <= tts["successful_warm_cases"] <= received <= CASES - unsent
    assert (
        (gate["pass"] is False)
        == (assessment["promotion"]["status"] == "rejected")
        == (outcome == "incomplete-resource")
    )
    assert gate["managed_down_exit_code"] == 0
    assert outcome != "complete" or (tts["complete"] and gate["pass"])
    if gate["pass"]:
        assert "guard_lost" not in causes(assessment)
        assert rows_of(sim.latest / "guard.jsonl")[-1]["event"] == "down"
        assert '"swap_used_mib": 10240' in (sim.stage / "host.json").read_text()
