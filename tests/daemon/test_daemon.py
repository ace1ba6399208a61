"""The daemon and its queue, as real processes."""

import json
import os
import plistlib
import signal
import sqlite3
import stat
from contextlib import closing, suppress

import httpx
import psutil
import pytest
from simulator.daemon import start_daemon
from simulator.driver import step, wait_until

from monitors.probes import process_table

pytestmark = pytest.mark.long

HOLD = (step("mark", name="busy"), step("wait_for", name="go"))


def submit(sim, *arguments):
    result = sim.cli("submit", *arguments, "--json")
    assert result.code == 0, result
    return result.json


def voiced(sim, voice, name=None, **arm):
    return sim.arm(name or voice, cases=1, request={"body": {"voice": voice}}, **arm)


def voices(sim):
    """One for each run: the voice of its cold request."""
    return [request["body"]["voice"] for request in sim.requests if request["number"] == 1]


def first_reason(status):
    return status["queued"][0]["reason"] if status["queued"] else ""


@pytest.mark.parametrize("command", [["status"], ["pause"], ["cancel", "job-1"], ["daemon", "--stop"], ["submit", "x"]])
def test_with_no_daemon_the_message_says_how_to_start_one(sim, command):
    result = sim.cli(*command)
    assert (result.code, "campaign daemon --detach" in result.stderr) == (2, True)


def test_the_socket_is_private_and_describes_itself_and_a_second_daemon_refuses(sim, monkeypatch):
    from campaign.daemon.paths import socket_path

    sim.env["CAMPAIGN_HOME"] = home = str(sim.folder / ("too long for a socket " * 6))
    monkeypatch.setenv("CAMPAIGN_HOME", home)
    daemon = start_daemon(sim)
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(socket_path()))) as client:
        assert "/v1/jobs" in client.get("http://daemon/openapi.json").json()["paths"]
    assert stat.S_IMODE(socket_path().stat().st_mode) == 0o600
    for flags in ([], ["--detach"]):
        second = sim.cli("daemon", *flags)
        assert (second.code, "already running" in second.stderr) == (2, True)

    assert sim.cli("daemon", "--stop").code == 0
    assert (daemon.process.wait(), socket_path().exists()) == (0, False)


def test_a_job_runs_from_its_frozen_copy_with_its_callers_surroundings(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    elsewhere = sim.folder / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "launcher").write_text('#!/bin/sh\nexec "$@"\n')
    (elsewhere / "launcher").chmod(0o755)
    sim.script("startup", step("dump_environment"))
    env = sim.env | {"PATH": f"{elsewhere}:{sim.env['PATH']}", "CUDA_VISIBLE_DEVICES": "7", "CAMPAIGN_VAR_WHO": "me"}
    server = {"command": ["launcher", *sim.server_command()], "env": {"WHO": "{vars.who}"}}
    hashes = []
    for voice in ("first", "edited"):
        arm = voiced(sim, voice, "arm", server=server, vars={"who": ""}, gates={"max_swap_growth": "off"})
        (job,) = sim.cli("submit", arm, "--json", cwd=elsewhere, env=env).json["jobs"]
        hashes.append(job["resolved_tts_configuration_sha256"])
    arm.unlink()
    (sim.folder / "corpus.jsonl").unlink()
    assert [job["reason"] for job in daemon.status()["queued"]] == ["the queue is paused", "it is behind job-1"]
    sim.cli("resume")
    jobs = daemon.drained(2)

    assert (voices(sim), [job["outcome"] for job in jobs]) == (["first", "edited"], ["complete"] * 2)
    shown = [sim.cli("show", job["run_id"], "--json", cwd=elsewhere).json for job in jobs]
    assert [assessment["resolved_tts_configuration_sha256"] for assessment in shown] == hashes
    seen = (sim.stage / "environment.json").read_text()
    assert ('"CUDA_VISIBLE_DEVICES": "7"' in seen, '"WHO": "me"' in seen) == (True, True)
    assert sim.cli("verify", jobs[0]["path"]).code == 0


def test_a_changed_asset_refuses_its_job_and_the_queue_goes_on(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    (sim.folder / "model.bin").write_bytes(b"weights")
    submit(sim, voiced(sim, "a", assets={"model": {"path": "model.bin"}}), voiced(sim, "b"))
    (sim.folder / "model.bin").write_bytes(b"retrained")
    sim.cli("resume")
    refused, done = daemon.drained(2)

    assert (refused["state"], refused["path"], done["outcome"], voices(sim)) == ("refused", None, "complete", ["b"])
    assert "model.bin has changed since the arm was frozen" in refused["reason"]


def test_one_bad_arm_queues_none(sim):
    daemon = start_daemon(sim)
    assert sim.cli("submit", voiced(sim, "a"), voiced(sim, "b", gates={"typo": 1})).code == 2
    status = daemon.status()
    assert (status["running"], status["queued"], status["finished"]) == (None, [], [])


def test_secrets_are_queued_by_name_and_must_be_the_daemons(sim):
    sim.env["TTS_KEY"] = "the-daemons-secret"
    start_daemon(sim)
    sim.env |= {"TTS_KEY": "the-callers-secret", "OTHER": "only-the-callers"}
    refused = sim.cli("submit", sim.arm(server={"pass_env": ["OTHER"]}))
    accepted = sim.cli("submit", sim.arm(request={"api_key_env": "TTS_KEY"}), "--wait")

    assert (refused.code, "lacks OTHER" in refused.stderr, accepted.code) == (2, True, 0)
    assert "the daemon's TTS_KEY differs from yours" in accepted.stderr
    in_a_variable = sim.cli("submit", sim.arm(request={"api_key_env": "TTS_KEY"}, vars={"k": "the-callers-secret"}))
    assert (in_a_variable.code, "holds a secret" in in_a_variable.stderr) == (2, True)
    assert sim.requests[0]["headers"]["authorization"] == "Bearer the-daemons-secret"
    stored = b"".join(path.read_bytes() for path in sim.home.rglob("*") if path.is_file())
    assert [word for word in (b"s-secret", b"only-the-callers") if word in stored] == []


def test_a_server_gets_no_secret_of_the_daemons_that_its_caller_lacks(sim):
    sim.env["TOKEN"] = "the-daemons-secret"
    start_daemon(sim)
    del sim.env["TOKEN"]
    sim.script("startup", step("dump_environment"))
    assert sim.cli("submit", sim.arm(server={"pass_env": ["TOKEN"]}), "--wait").code == 0
    assert "TOKEN" not in (sim.stage / "environment.json").read_text()


@pytest.mark.parametrize(
    "flags", [["--runs-dir", "corpus.jsonl/runs"], ["--runs-dir", "caf\udce9"], ["--timezone", "UTC"]]
)
def test_a_job_that_could_not_run_is_refused_at_once(sim, flags):
    start_daemon(sim)
    assert sim.cli("submit", sim.arm(), *flags).code == 2


def test_an_entry_that_cannot_be_read_holds_up_nothing(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    submit(sim, voiced(sim, "a"), voiced(sim, "b"))
    submit(sim, voiced(sim, "c"), "--cron", "0 3 * * *", "--timezone", "UTC")
    with closing(sqlite3.connect(sim.home / "queue.sqlite")) as queue, queue:
        queue.execute("UPDATE orders SET content = replace(content, 'command', 'later_key') WHERE id = 1")
        queue.execute("UPDATE schedules SET timing = replace(timing, 'UTC', 'Nowhere'), next_at = '2000'")
    sim.cli("resume")

    assert ([job["state"] for job in daemon.drained(2)], voices(sim)) == (["refused", "done"], ["b"])
    assert "the schedule was ended" in daemon.status()["missed"][0]["reason"]


def test_watch_waits_for_the_next_job_and_not_for_the_last_run(sim):
    sim.run(name="earlier")
    daemon = start_daemon(sim)
    sim.host(free_percentage=10)
    submit(sim, voiced(sim, "next"))
    watching = sim.start("watch", "--json")
    assert "waiting for job-1" in watching.stderr.readline()
    sim.host(free_percentage=60)

    assert sim.finish(watching).json["arm"] == "next"
    daemon.drained(1)
    assert sim.cli("watch", "job-1", "--json").json["arm"] == "next"


def test_no_output_is_written_into_any_run(sim):
    sim.run(name="first")
    other = sim.latest
    sim.run(name="second")
    assert sim.cli("report", "second", "--format", "markdown", "--output", other / "assessment.json").code == 2
    assert sim.cli("collect", "second", "--output", other / "audio" / "second.zip").code == 2
    assert sim.cli("verify", "first").code == 0


def test_wait_exits_as_run_would(sim):
    start_daemon(sim)
    sim.script(1, step("host", grow_swap_mib=600), step("hang"))
    result = sim.cli("submit", sim.arm(), "--at", "+1s", "--wait", "--json")
    assert (result.code, result.json) == (3, sim.assessment)


def test_after_sigkill_the_running_job_is_picked_up_and_each_job_runs_once_in_order(sim):
    daemon = start_daemon(sim)
    sim.script(1, *HOLD)
    waiting = sim.start("submit", *(voiced(sim, voice) for voice in "abc"), "--wait", "--json")
    sim.reached("busy")
    daemon.kill()
    daemon = start_daemon(sim)
    status = daemon.status()
    assert (status["running"]["id"], [job["id"] for job in status["queued"]]) == ("job-1", ["job-2", "job-3"])
    (sim.stage / "go").touch()
    result = sim.finish(waiting)

    assert (result.code, [assessment["arm"] for assessment in result.json]) == (0, ["a", "b", "c"])
    assert voices(sim) == ["a", "b", "c"]
    assert [job["outcome"] for job in daemon.drained(3)] == ["complete"] * 3


def test_a_run_outlives_a_stopped_daemon_and_records_its_own_end(sim):
    daemon = start_daemon(sim, may_fork=False)
    sim.script(1, *HOLD)
    submit(sim, voiced(sim, "a"))
    sim.reached("busy")
    job = daemon.job_process()
    assert "job-1 (a) goes on" in sim.cli("daemon", "--stop").stdout
    (sim.stage / "go").touch()
    wait_until(lambda: (sim.latest / "assessment.json").exists())

    assert [job["outcome"] for job in start_daemon(sim).drained(1)] == ["complete"]
    assert (voices(sim), job.pid != daemon.process.pid) == (["a"], True)


def test_a_job_that_dies_with_its_daemon_is_recovered_and_not_run_again(sim):
    daemon = start_daemon(sim, may_fork=False)
    sim.script(1, *HOLD)
    submit(sim, voiced(sim, "a"), voiced(sim, "b"))
    sim.reached("busy")
    job = daemon.job_process()
    doomed = [job, *job.children()]
    daemon.kill()
    for action in (psutil.Process.suspend, psutil.Process.kill):  # at one instant, as in a power cut
        for process in doomed:
            action(process)
    sim.script(1)
    first, second = start_daemon(sim).drained(2)

    assert (first["outcome"], second["outcome"], voices(sim)) == ("interrupted", "complete", ["a", "b"])
    assert sim.cli("show", first["path"], "--json").json["recovered"] is True
    assert sim.survivors() == []


def test_a_job_that_was_marked_running_but_never_began_is_started_again(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    submit(sim, voiced(sim, "a"))
    daemon.kill()
    with closing(sqlite3.connect(sim.home / "queue.sqlite")) as queue, queue:
        queue.execute("UPDATE jobs SET state = 'running'")
    daemon = start_daemon(sim)
    sim.cli("resume")
    assert ([job["outcome"] for job in daemon.drained(1)], voices(sim)) == (["complete"], ["a"])


def test_cancel(sim):
    daemon = start_daemon(sim)
    sim.script(1, *HOLD)
    submit(sim, voiced(sim, "a"), voiced(sim, "b"))
    submit(sim, voiced(sim, "c"), "--cron", "0 3 * * 1")
    sim.reached("busy")
    assert [sim.cli("cancel", name).code for name in ("2", "schedule-1", "job-1")] == [0, 0, 0]
    second, first = daemon.drained(2)

    assert (first["state"], first["outcome"], second["state"], second["path"]) == (
        "cancelled",
        "interrupted",
        "cancelled",
        None,
    )
    assert (daemon.status()["schedules"], voices(sim), sim.survivors()) == ([], ["a"], [])
    for name, words in (("job-1", "already ended"), ("job-9", "there is no job-9"), ("../stop", "is no id")):
        result = sim.cli("cancel", name)
        assert (result.code, words in result.stderr) == (2, True), result


def test_a_job_waits_for_a_foreground_run_and_then_for_memory_to_come_back(sim):
    daemon = start_daemon(sim)
    sim.script(1, step("host", free_percentage=30), *HOLD)
    foreground = sim.start("run", voiced(sim, "a"))
    sim.reached("busy")
    submit(sim, voiced(sim, "b"))
    daemon.until(lambda status: "a run outside the queue" in first_reason(status), "the job to wait for the lock")
    sim.script(1)
    (sim.stage / "go").touch()
    assert sim.finish(foreground).code == 0
    daemon.until(lambda status: "was 60% before the last run" in first_reason(status), "the job to wait for memory")
    sim.host(free_percentage=58)

    assert (daemon.drained(1)[0]["reason"], voices(sim)) == (None, ["a", "b"])


def test_a_host_that_never_settles_does_not_hold_the_queue_for_ever(sim):
    daemon = start_daemon(sim, "--settle", "1000", "--settle-limit", "1")
    submit(sim, voiced(sim, "a", gates={"min_free_percent": 90}), voiced(sim, "b"))
    refused, done = daemon.drained(2)

    assert (refused["state"], "stayed beyond a gate" in refused["reason"]) == ("refused", True)
    assert (done["outcome"], "had not settled" in done["reason"]) == ("complete", True)


def test_a_job_that_starts_before_memory_is_back_says_so(sim):
    daemon = start_daemon(sim, "--settle-limit", "1")
    sim.script(1, step("host", free_percentage=30))
    submit(sim, voiced(sim, "a"), voiced(sim, "b"))
    assert "free memory is 30%, and was 60% before the last run" in daemon.drained(2)[1]["reason"]


def test_the_running_job_of_an_earlier_release_is_not_started_again_and_can_be_cancelled(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    submit(sim, voiced(sim, "a"))
    daemon.kill()
    older, table = sim.spawn(["sleep", "300"]), process_table()
    worker = json.dumps([table.boot_id(), older.pid, table.started(older.pid)])
    with closing(sqlite3.connect(sim.home / "queue.sqlite")) as queue, queue:
        queue.execute("UPDATE jobs SET state = 'running', worker = ?", [worker])
    daemon = start_daemon(sim)
    wait_until(lambda: "job_picked_up" in (sim.folder / "daemon.stderr").read_text(), "the job to be picked up")

    assert "job-1 is stopping" in sim.cli("cancel", "job-1").stdout
    assert (older.wait(), daemon.drained(1)[0]["state"], sim.requests) == (-signal.SIGTERM, "cancelled", [])


def test_a_schedule_queues_one_job_and_records_the_times_that_it_missed(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    submit(sim, voiced(sim, "a"), "--every", "1s")
    status = daemon.until(lambda status: sum(missed["count"] for missed in status["missed"]) >= 2, "missed times")

    assert [job["schedule"] for job in status["queued"]] == ["schedule-1"]
    assert "schedule-1 a: every 1s, next at" in sim.cli("status").stdout


def test_detach_outlives_its_terminal_and_the_pause_outlives_the_daemon(sim):
    daemon = start_daemon(sim)
    sim.cli("pause")
    daemon.kill()
    announced = sim.cli("daemon", "--detach", "--json").json
    detached = psutil.Process(announced["pid"])
    try:
        assert (os.getsid(detached.pid), announced["paused"]) == (detached.pid, True)
        assert sim.cli("daemon", "--stop").code == 0
        assert sim.cli("status").code == 2
    finally:
        with suppress(psutil.Error):
            detached.send_signal(signal.SIGKILL)


def test_the_printed_units_spare_the_run(sim):
    systemd = sim.cli("daemon", "--print-unit", "systemd", "--http", "--runs-dir", 'a "b" 5% $x').stdout
    launchd = plistlib.loads(sim.cli("daemon", "--print-unit", "launchd").stdout.encode())

    assert "\nKillMode=process\n" in systemd
    assert 'a \\"b\\" 5%% $$x" ' in systemd
    assert '"--http" "127.0.0.1:8765"' in systemd
    assert (launchd["AbandonProcessGroup"], launchd["EnvironmentVariables"]["CAMPAIGN_HOME"]) == (True, str(sim.home))
    process = sim.spawn(launchd["ProgramArguments"])
    wait_until(lambda: sim.cli("status").code == 0, "the daemon", pause_s=0.3)
    assert sim.cli("status", "--json").json["pid"] == process.pid


def test_an_agent_in_a_protected_folder_is_told_why_and_does_not_restart_for_ever(sim):
    sim.env["HOME"] = str(sim.folder)
    (sim.folder / "Documents").mkdir()
    (sim.folder / "link").symlink_to("Documents")
    for runs, is_denied in (("link/runs", True), ("Documents-old", False)):
        result = sim.cli("daemon", "--print-unit", "launchd", "--runs-dir", runs)
        assert (f"access to {sim.folder}/Documents;" in result.stderr) == is_denied
        assert ("SuccessfulExit" in plistlib.loads(result.stdout.encode())["KeepAlive"]) != is_denied
