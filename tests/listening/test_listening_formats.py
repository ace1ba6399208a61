"""Answers in each stored format open whole."""

import json
import shutil

import pytest
from simulator.listeners import listening_to
from simulator.paths import FIXTURES
from simulator.transcriber import Transcriber

import campaign
from campaign.custody.amend import amend
from campaign.evidence.listeners import ListenerDetails, read_roster
from campaign.evidence.steps import Listening

FORMAT_1, FORMAT_2 = FIXTURES / "listening/format-1", FIXTURES / "listening/format-2"
SIGNERS = FIXTURES / "rules-2/signers"


@pytest.fixture
def run(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    return next(shutil.copytree(FIXTURES / "rules-2/runs", sim.runs).glob("*-scripted-arm-*"))


def go_back(run, *, to_step):
    for step in sorted((run / "steps").iterdir())[: to_step - 1 : -1]:
        for name in ("assessment.json", "assessment.json.sig"):
            shutil.copy(step / f"previous-{name}", run / name)
        shutil.rmtree(step)


def verified(run):
    assert (verification := campaign.verify(run, signers=SIGNERS)).ok, verification
    return json.loads((run / "assessment.json").read_text())


def test_votes_verdicts_and_notes_saved_in_format_1_go_on_under_one_name(sim, run):
    go_back(run, to_step=2)
    shutil.copytree(FORMAT_1 / "saved", sim.home / "listening")
    with listening_to(run, signers=SIGNERS, listeners=["ANN LEE"], dropped=["script"]) as session:
        assert session.unsigned == {"Ann Lee": 1, "Bo": 1}
        session.review.sign("Ann Lee")

    assessment = verified(run)
    tally = assessment["independent_quality"]["blind_test"]["tally"]
    assert (tally["arm_preferred"], tally["control_preferred"], tally["dropped"]["votes"]) == (2, 4, 2)
    assert assessment["promotion"]["blockers"] == ["a listener confirmed a defect in case-2"]
    assert list(read_roster(run).notes.values()) == ["drops a word"]
    (saved,) = (FORMAT_1 / "saved").iterdir()
    seed = json.loads(saved.read_text())["tests"][0]["seed"]  # with the sides, it would confirm a guess at a name
    assert {path.name for path in run.rglob("*.json") if seed in path.read_text()} == {"listeners.json"}


def test_a_defect_saved_in_format_1_is_told_by_every_reader_and_counts_when_transcribe_signs(sim, run):
    shutil.copytree(FORMAT_1 / "saved", sim.home / "listening")
    assert verified(run)["promotion"]["status"] == "promotable"
    collect = ["collect", "--output", "copy.zip"]
    readers = [[*collect, "--public"], collect, ["show"], ["verify", "--signers", SIGNERS]]
    results = [sim.cli(*command, run) for command in readers]
    assert [(each.code, "saved a defect" in each.stderr) for each in results] == [(2, True), *[(0, True)] * 3]
    with Transcriber(run) as endpoint:
        assert sim.cli("transcribe", run, "--endpoint", endpoint.url, "--signers", SIGNERS).code == 0

    assessment = verified(run)
    (review,) = assessment["independent_quality"]["flagged_cases"][0]["reviews"]
    assert (assessment["promotion"]["status"], review["listener"], review["note"]) == ("pending", "listener 1", None)
    assert assessment["independent_quality"]["blind_test"]["tally"]["result"] == "win"
    shown = " ".join(sim.cli("show", run).stdout.split())
    assert ("cleared by script" in shown, "Ann Lee reported a defect in case-2" in shown) == (True, True)


def test_steps_and_saved_answers_in_format_2_open_whole(sim, run):
    go_back(run, to_step=1)
    for step in sorted((FORMAT_2 / "steps").iterdir()):
        record = Listening.model_validate_json((step / "listening.json").read_text())
        private = ListenerDetails.model_validate_json((step / "listeners.json").read_text())
        amend(run, record, signers=SIGNERS, key=None, require=lambda _: None, private=private)
    shutil.copytree(FORMAT_2 / "saved", sim.home / "listening")

    quality = verified(run)["independent_quality"]
    tally, names = quality["blind_test"]["tally"], read_roster(run).names
    assert (tally["result"], tally["control_defects"] != []) == ("win", True)
    assert [names[each] for each in (*tally["dropped"]["listeners"], *quality["listening"]["excused"])] == ["Anm", "Bo"]
    with listening_to(run, signers=SIGNERS) as session:
        assert (session.unsigned, session.store.note("Ann", "case-3")) == ({"Ann": 1}, "a click")
        assert session.store.awaited() == ["Ann"]
