"""`campaign qualify`, on real runs of the simulator."""

import os
import pty
import re
import shutil
import signal
import threading
from contextlib import contextmanager
from unittest import mock

import pytest
from simulator.daemon import start_daemon
from simulator.driver import step, wait_until
from simulator.listeners import ANY_HOST_GATES, Listen
from simulator.transcriber import Transcriber

import campaign
from campaign.studies.qualify.candidates import resolve_arms

UNCHECKED = {"min_cases": 3, "max_error_percent": "off"}


def qualify(sim, *arguments):
    return sim.cli("qualify", *arguments, "--settle", "0", "--json")


def standings(result):
    return [(arm["standing"], arm["reused"]) for arm in result.json["arms"]]


def runs_of(sim, arm):
    return list(sim.runs.glob(f"*Z-{arm}-*"))


def test_what_would_stop_it_is_said_before_any_run(sim):
    arm = sim.arm()
    (sim.folder / "notes.html").write_text("mine")
    for arguments, words in (
        ([arm], "openai/whisper-base"),
        ([arm, "--output", "notes.html"], "is not a report"),
        ([arm, "no-such-arm"], "no-such-arm"),
        ([arm, "--var", "model=x"], "no arm has a variable 'model'"),
        ([sim.arm("absent", server={"command": ["no-such-program", "{port}"]})], "no-such-program"),
    ):
        result = qualify(sim, *arguments)
        assert (result.code, words in result.stderr, sim.requests) == (2, True, []), result


def test_arms_of_one_name_are_told_apart_and_each_gets_its_own_variables(sim):
    for folder, variables in (("old", {"model": "a"}), ("new", {})):
        (sim.folder / folder).mkdir()
        sim.arm(f"{folder}/arm", cases=None, vars=variables)
    old, new = (str(sim.folder / folder / "arm.toml") for folder in ("old", "new"))
    arms = resolve_arms([old, new, old], {"model": "b"}, {})
    assert [(arm.name, arm.variables) for arm in arms] == [("old-arm", {"model": "b"}), ("new-arm", {})]


def test_a_rejection_stands_until_something_changes(sim):
    (model := sim.folder / "model.onnx").write_text("one")
    arm = sim.arm(promotion=UNCHECKED, vars={"model": str(model)}, request={"body": {"model": "{vars.model}"}})
    sim.script(2, step("answer", status=500))
    absent = sim.arm("absent", server={"command": ["no-such-program", "{port}"]})
    first = qualify(sim, absent, arm)
    assert (first.code, standings(first)) == (1, [("refused", False), ("rejected", False)]), first
    assert "1 of 3 cases failed" in first.json["recommendation"]["reason"]
    assert "no-such-program" in (sim.runs / "absent+arm.qualification.json").read_text()

    sim.script(2)
    renamed = qualify(sim, shutil.copy(arm, sim.folder / "renamed.toml"))
    assert (renamed.code, standings(renamed)) == (1, [("rejected", True)]), renamed
    model.write_text("another")
    changed = qualify(sim, arm)
    assert (standings(changed), "model.onnx changed" in changed.stderr) == ([("unmet", False)], True), changed


QUIET_CHILD = """
import sys
if "campaign.execution.child" in sys.orig_argv:
    from simulator.quiet_cores import cpu_meter, without_others
    cpu_meter.use_between, cpu_meter.time_reference_work = without_others, lambda cores: None
"""


@pytest.fixture
def endpoint(sim):
    """A recogniser, on a host that can promote: its memory is real, and its cores are quiet."""
    del sim.env["CAMPAIGN_HOST_PROBE"]
    sim.hook(QUIET_CHILD)
    with Transcriber(sim.runs) as endpoint:
        yield endpoint


def heard_arm(sim, endpoint, name):
    checked = {"promotion": {"min_cases": 3, "max_error_percent": 50}, "transcription": {"endpoint": endpoint.url}}
    return sim.arm(name, gates=ANY_HOST_GATES, request={"body": {"size": name}}, **checked)


@pytest.mark.long
def test_it_carries_on_after_a_stop_in_a_run_and_a_kill_in_the_checks(sim, endpoint):
    arms = [heard_arm(sim, endpoint, name) for name in ("large", "small")]
    sim.script("cold", step("when", body={"size": "large"}, steps=[step("allocate", mib=60)]))
    sim.script(2, step("when", body={"size": "small"}, steps=[step("mark", name="stuck"), step("hang")]))
    process = sim.start("qualify", *arms, "--settle", "0", "--json")
    sim.reached("stuck")
    process.send_signal(signal.SIGINT)
    stopped = sim.finish(process)
    assert (stopped.code, stopped.json["recommendation"]["arm"], sim.survivors()) == (5, None, []), stopped

    sim.script(2)
    is_stuck, may_answer = threading.Event(), threading.Event()
    endpoint.heard["case-2"] = lambda: is_stuck.set() or (may_answer.wait() and "Text number 2.")
    process = sim.start("qualify", *arms, "--settle", "0", "--json")
    wait_until(is_stuck.is_set, "the second clip")
    process.send_signal(signal.SIGINT)
    may_answer.set()
    stopped = sim.finish(process)
    assert (stopped.code, stopped.json["exit_status"], standings(stopped)[1]) == (5, 5, ("needs_checks", False))

    is_stuck.clear()
    may_answer.clear()
    endpoint.heard["case-3"] = lambda: is_stuck.set() or (may_answer.wait() and "Text number 3.")
    endpoint.heard.pop("case-2")
    process = sim.start("qualify", *arms, "--settle", "0")
    wait_until(is_stuck.is_set, "the third clip")
    process.kill()
    may_answer.set()

    done = qualify(sim, *arms, "--output", "choice.html")
    assert (done.code, standings(done)) == (0, [("promotable", True)] * 2), done
    assert done.json["recommendation"]["arm"] == "small"
    assert (len(runs_of(sim, "large")), len(runs_of(sim, "small"))) == (1, 2)
    assert [each["request_id"] for each in endpoint.requests].count("request-0002") == 2  # once for each arm
    assert "large" in (sim.folder / "choice.html").read_text()


@contextmanager
def on_a_terminal(sim, arm):
    """Yields the process, what it has yet to print, and the address of its page."""
    ours, theirs = pty.openpty()
    env = sim.env | {"CI": "", "TERM": "xterm"}
    process = sim.start("qualify", arm, stdin=theirs, stdout=theirs, stderr=theirs, env=env, may_fork=False)
    os.close(theirs)
    with open(ours, errors="replace") as terminal:
        yield (
            process,
            terminal,
            next(found[0] for line in terminal if (found := re.search(r"http://\S+token=\S+", line))),
        )


@pytest.mark.long
def test_a_flag_waits_for_a_listener_whom_a_terminal_offers_the_page(sim, endpoint):
    arm = heard_arm(sim, endpoint, "arm")
    endpoint.heard["case-2"] = "Text number nine."
    waiting = qualify(sim, arm)
    answer = waiting.json["recommendation"]
    assert (waiting.code, answer["arm"], answer["leading"]) == (6, None, "arm"), waiting

    with on_a_terminal(sim, arm) as (process, terminal, _):
        process.send_signal(signal.SIGINT)
        assert any("campaign listen" in line for line in terminal)
        assert process.wait() == 6
    with on_a_terminal(sim, arm) as (process, terminal, url):
        page = Listen.at(url)
        page.judge("script", "case-2", "cleared")
        page.sign("script")
        page.http.close()
        assert any("Use arm" in line for line in terminal)
        assert process.wait() == 0

    (run,) = runs_of(sim, "arm")
    with mock.patch.dict(os.environ, sim.env, clear=True):
        decided = campaign.qualify(arm, runs_dir=sim.runs)
    assert (decided.exit_status, decided.recommendation.arm, decided.arms[0].run) == (0, "arm", run)


BUSY_CHILD = """
import sys
if "campaign.execution.child" in sys.orig_argv:
    from simulator.quiet_cores import cpu_meter, without_others
    def busy(before, after):
        use = without_others(before, after)
        return use.model_copy(update={"others_s": use.wall_s * use.cores, "error_s": 0})
    cpu_meter.use_between = busy
"""


@pytest.mark.long
def test_a_run_that_waits_for_a_quiet_host_names_its_open_flags_too(sim, endpoint):
    sim.hook(BUSY_CHILD)
    endpoint.heard["case-2"] = "Text number nine."
    result = sim.cli("qualify", heard_arm(sim, endpoint, "arm"), "--settle", "0", "--set", "playout.max_rtf=1000")

    said = " ".join(result.stdout.split())
    assert (result.code, "waits for a quiet host" in said, "close other programs" in said) == (6, True, True), result
    assert re.search(r"arm: \d flagged case\(s\) need listening; `campaign listen runs/\S+` may find a defect", said)


@pytest.mark.long
def test_the_daemon_runs_and_checks_each_arm_once(sim, endpoint):
    arm, daemon = heard_arm(sim, endpoint, "arm"), start_daemon(sim)
    sim.cli("pause")
    for _ in range(2):
        queued = qualify(sim, arm, "--daemon", "--no-wait")
        assert (queued.code, len(daemon.status()["queued"])) == (6, 1), queued
    sim.cli("resume")
    (job,) = daemon.drained(1)
    assert campaign.load(job["path"]).assessment["promotion"]["status"] == "promotable"

    done = qualify(sim, arm, "--daemon")
    assert (done.code, done.json["arms"][0]["run_id"]) == (0, job["run_id"]), done


@pytest.mark.long
def test_the_daemons_job_with_other_variables_is_not_taken_for_the_arm(sim):
    arm = sim.arm(promotion=UNCHECKED, vars={"voice": "amy"}, request={"body": {"voice": "{vars.voice}"}})
    daemon = start_daemon(sim)
    sim.cli("pause")
    assert qualify(sim, arm, "--daemon", "--no-wait").code == 6
    process = sim.start("qualify", arm, "--daemon", "--var", "voice=john", "--json")
    assert any("with the daemon" in line for line in process.stderr)
    sim.cli("resume")
    run = sim.finish(process).json["arms"][0]["run"]
    assert (str(daemon.drained(2)).count(run), sim.requests[-1]["body"]["voice"]) == (1, "john")


def test_a_run_on_another_device_is_not_kept(sim):
    arm = sim.arm(promotion=UNCHECKED)
    sim.cli("run", arm, env=sim.env | {"CUDA_VISIBLE_DEVICES": "7"})
    sim.env.pop("CUDA_VISIBLE_DEVICES", None)
    result = qualify(sim, arm)
    assert (standings(result), "DEVICES went from 7 to unset" in result.stderr) == ([("unmet", False)], True), result


@pytest.mark.long
def test_a_server_whose_files_cannot_be_seen_is_run_again_once_it_has_an_answer(sim):
    _, port = sim.start_outside_server()
    sim.hook("from campaign.supervisor import outside\noutside._by_port = lambda _: outside.unseen('it is hidden')")
    arm = sim.arm(promotion=UNCHECKED, server={"command": None, "url": f"http://127.0.0.1:{port}"})
    assert qualify(sim, arm).code == 1
    second = qualify(sim, arm)
    assert (standings(second), "may be out of date" in second.stderr) == ([("unmet", False)], True), second
