"""What a release stored opens whole, and verifies, in this one. The fixtures are never regenerated."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from unittest import mock

import jsonschema
import pytest
import schemas
from simulator.daemon import start_daemon
from simulator.paths import FIXTURES

import campaign
from campaign.custody.history import History
from campaign.daemon.service import DaemonService
from campaign.daemon.store import prepare_queue, transaction
from campaign.execution.request import RunRequest
from campaign.listening.session import SessionOptions, open_session
from campaign.support.outcomes import EXIT_CODES

FORMAT_1 = FIXTURES / "format-1"
RULES_2 = FORMAT_1.with_name("rules-2")  # scripted test data
RULES_3 = FORMAT_1.with_name("rules-3")
STREAMING_1 = FORMAT_1.with_name("streaming-1")


@pytest.mark.parametrize("outcome", EXIT_CODES)
def test_a_run_verifies_and_is_shown(sim, outcome, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    run = campaign.load(FORMAT_1 / outcome)
    result = campaign.verify(run, signers=FORMAT_1 / "signers")

    assert (run.outcome, result.ok, result.verdict.status) == (outcome, True, "pass"), result
    jsonschema.validate(run.assessment, schemas.published("assessment.schema.json"))
    for command in (["show"], ["watch"], ["report", "--format", "markdown"]):
        assert outcome in sim.cli(*command, run.path).stdout


@pytest.mark.parametrize(("name", "shown"), [("complete", ["confirmed", "soak"]), ("codec", ["decod"])])
def test_a_run_with_probes_and_load_or_a_codec_verifies_and_is_shown(sim, name, shown):
    run = STREAMING_1 / name
    result = sim.cli("verify", run, "--signers", STREAMING_1 / "signers", "--json")

    assert (result.code, result.json["verdict"]["status"]) == (0, "pass"), result
    jsonschema.validate(campaign.load(run).assessment, schemas.published("assessment.schema.json"))
    words = sim.cli("show", run).stdout
    assert [word for word in shown if word not in words] == []


@pytest.mark.parametrize("folder", [FORMAT_1, STREAMING_1], ids=lambda folder: folder.name)
def test_an_arm_file_keeps_its_hash(sim, folder):
    stored = json.loads((folder / "complete" / "arm.json").read_text())
    checked = sim.cli("check", folder / "arm.toml", "--json").json
    for key in ("resolved_tts_configuration_sha256", "corpus_sha256"):
        assert checked[key] == stored[key]


def test_a_queue_opens_whole_and_its_job_runs(sim):
    shutil.copy(FORMAT_1 / "model.bin", sim.folder)
    (sim.folder / "serve.sh").write_text(f"exec {shlex.join(sim.server_command('PORT'))}".replace(" PORT ", ' "$1" '))
    sim.home.mkdir()
    with closing(sqlite3.connect(sim.home / "queue.sqlite")) as queue:
        queue.executescript((FORMAT_1 / "queue.sql").read_text().replace("/srv/voice", str(sim.folder)))
    daemon = start_daemon(sim)
    status = daemon.status()

    assert (status["paused"], [job["id"] for job in status["queued"]]) == (True, ["job-2"])
    assert [schedule["when"] for schedule in status["schedules"]] == ["cron 0 3 29 2 * (Europe/Paris)"]
    sim.cli("resume")
    assert {job["id"]: job["outcome"] for job in daemon.drained(2)} == {"job-1": "complete", "job-2": "complete"}


def test_a_queue_of_format_2_opens_whole_with_its_qualification(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    sim.home.mkdir()
    with closing(sqlite3.connect(sim.home / "queue.sqlite")) as queue:
        queue.executescript((FIXTURES / "queue-2.sql").read_text())
        (stored,) = queue.execute("SELECT content FROM qualifications").fetchone()
    prepare_queue()
    found = DaemonService(mock.Mock(), sim.runs, None).qualification(1)

    assert found.model_dump(exclude={"number", "jobs"}) == json.loads(stored)
    assert (found.arms, [job.state for job in found.jobs]) == (["arm", "earlier", "absent"], ["queued"])
    with transaction() as queue:
        request = RunRequest.from_json(queue.stored_request(queue.job(2)["order_id"]))
    request.require_runnable({})
    assert request.transcribe


def test_a_run_with_transcripts_votes_and_a_review_verifies_and_is_shown(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    run = campaign.load(next(RULES_2.glob("runs/*-scripted-arm-*")))
    result, quality = campaign.verify(run, signers=RULES_2 / "signers"), run.assessment["independent_quality"]

    assert (run.assessment["rules_version"], result.ok, result.verdict.status) == (2, True, "pass"), result
    assert (quality["flagged_cases"][0]["status"], quality["blind_test"]["tally"]["result"]) == ("cleared", "win")
    jsonschema.validate(run.assessment, schemas.published("assessment.schema.json"))
    for command in (["show"], ["report", "--format", "markdown"]):
        shown = sim.cli(*command, run.path).stdout
        assert ("promotable" in shown, "rules 2 took no fingerprint" in shown) == (True, True)


def test_saved_votes_open_whole_and_their_test_goes_on(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    shutil.copytree(RULES_2 / "listening", sim.home / "listening")
    run = next(shutil.copytree(RULES_2 / "runs", sim.runs).glob("*-scripted-arm-*"))
    poll = json.loads((run / "steps/0003/listening.json").read_text())["poll"]
    for name in ("assessment.json", "assessment.json.sig"):  # back to when they were saved
        shutil.copy(run / f"steps/0003/previous-{name}", run / name)
    for step in ("0003", "0004"):
        shutil.rmtree(run / "steps" / step)

    with open_session(run, SessionOptions(sim.runs, signers=RULES_2 / "signers")) as session:
        for number, vote in list(enumerate(poll["ballots"][0]["votes"]))[2:]:
            session.voting.vote("script", number, vote["chose"])
        session.voting.hand_in("script")
    signed = json.loads((run / "steps/0003/listening.json").read_text())["poll"]
    assert [ballot["votes"] for ballot in signed["ballots"]] == [poll["ballots"][0]["votes"]]


@pytest.mark.parametrize(
    ("arm", "status"),
    [("scripted-arm", "promotable"), ("missed-limit", "rejected"), ("busy-host", "pending"), ("neighbour", "pending")],
)
def test_a_run_under_rules_3_verifies_and_is_shown(sim, monkeypatch, arm, status):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    run = campaign.load(next(RULES_3.glob(f"runs/*-{arm}-*")))
    result = campaign.verify(run, signers=RULES_3 / "signers")

    assert (run.assessment["rules_version"], run.assessment["promotion"]["status"]) == (3, status)
    assert result.ok, result
    jsonschema.validate(run.assessment, schemas.published("assessment.schema.json"))
    assert f"fingerprint {run.assessment['fingerprint_sha256'][:12]}" in sim.cli("show", run.path).stdout


def test_remembered_verdicts_open_whole(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    stored = shutil.copytree(RULES_3 / "verdicts", sim.home / "verdicts")
    documents = [json.loads(path.read_text()) for path in stored.iterdir()]

    assert sorted(document["status"] for document in documents) == ["promotable", "rejected"]
    for document in documents:
        assert History().of_run(document["run_id"]).model_dump(mode="json") == document
