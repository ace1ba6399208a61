"""The recommendation, purely: one real run, given the figures and verdicts that each test needs."""

import dataclasses
import json
from types import SimpleNamespace

import pytest
from simulator.paths import FIXTURES

from campaign.assessment.rules import assess
from campaign.comparison.effects import upgrade_of
from campaign.comparison.qualification import Qualification, Ruling
from campaign.comparison.recommendation import recommend
from campaign.comparison.standing import standing_of
from campaign.comparison.turns import against_baseline, with_figures
from campaign.custody.verified import read_verified
from campaign.evidence.steps import ErrorCount, Transcripts
from campaign.studies.qualify.gate import ruling_of

RULES_3 = FIXTURES / "rules-3"
MIB = 2**20
CASES = 8
FLAGGED = "1 flagged case(s) need listening; run `campaign listen x`"
UNHEARD = "the speech has not been transcribed; run `campaign transcribe x`"
NEEDS = {FLAGGED: "listener", UNHEARD: "checks"}


def fixture_run(arm):
    return read_verified(next(RULES_3.glob(f"runs/*-{arm}-*")), signers=RULES_3 / "signers", key=None)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAMPAIGN_HOME", str(tmp_path_factory.mktemp("home")))
        real = fixture_run("scripted-arm")
    row = next(row for row in real.evidence.cases if row.phase == "warm")
    step = next(step for step in real.evidence.steps if isinstance(step, Transcripts))
    numbers = iter(range(1000))

    def make(arm, *, natural=4.2, errors=0, start=200, mib=300, blocker=None, status=None, language="en", **more):
        assessment, ids = json.loads(json.dumps(real.assessment)), [f"case-{n}" for n in range(CASES)]
        status = status or ("pending" if blocker else "promotable")
        needs = [NEEDS.get(blocker, "change")] if status == "pending" else []
        assessment["promotion"] |= {"status": status, "blockers": [blocker] if blocker else [], "needs": needs}
        assessment["host_contention"] = {"warm_busy": more.get("busy")}
        assessment["tts"]["expected_warm_cases"] = CASES
        assessment["resource_gate"] = {"max_observed_server_memory_bytes": mib and mib * MIB}
        beaten = more.get("beat")
        assessment["independent_quality"] |= {
            "naturalness": natural and {"model": "m", "score": natural},
            "blind_test": beaten and {"control": {"run_id": beaten}, "tally": {"result": "win"}},
        }
        spread = more.get("spread", 0.1)
        heard = [
            step.cases[0].model_copy(
                update={
                    "case_id": case_id,
                    "audio_sha256": row.canonical_audio.sha256,
                    "normalised": ErrorCount(errors=errors, length=20),
                    "voice": natural and SimpleNamespace(naturalness=natural + spread * (-1) ** number),
                }
            )
            for number, case_id in enumerate(ids)
        ]
        frozen = {"arm": arm, "resolved_tts_configuration_sha256": arm, "corpus_sha256": more.get("corpus", language)}
        policy = {"control": more["control"]} if "control" in more else {}
        frozen["configuration"] = real.evidence.arm.configuration | {"promotion": policy}
        evidence = dataclasses.replace(
            real.evidence,
            arm=real.evidence.arm.model_copy(update=frozen),
            runtime=real.evidence.runtime.model_copy(update={"run_id": f"{arm}-{next(numbers)}"}),
            corpus=[real.evidence.corpus[0].model_copy(update={"id": each, "language": language}) for each in ids],
            cases=[row.model_copy(update={"case_id": each, "playback_start_ms": start, "cpu": None}) for each in ids],
            steps=[step.model_copy(update={"cases": heard})],
        )
        return real._replace(assessment=assessment, evidence=evidence)

    return make


ROBOT = {"natural": 3.1, "start": 10, "mib": 5}


def test_speech_comes_before_speed_and_speed_before_cost(run):
    answer = recommend([run("robot", **ROBOT), run("large", natural=4.3, start=900, mib=200), run("quick")])

    assert (answer.status, answer.arm, answer.headline) == ("recommended", "quick", "Use quick")
    assert answer.reason == (
        "quick scores as more natural than robot (4.20 against 3.10); "
        "it starts to play sooner than large (200 ms against 900 ms)."
    )
    assert [(each.arm, each.best_at) for each in answer.candidates] == [
        ("quick", []),
        ("robot", ["latency", "memory"]),
        ("large", []),
    ]


@pytest.mark.parametrize(
    ("dear", "chosen"),
    [
        ({"natural": 4.3, "start": 180}, "cheap"),
        ({"natural": 4.5, "spread": 0.9}, "cheap"),
        ({"start": 20, "busy": True}, "cheap"),
        ({"start": 20, "corpus": "other"}, "cheap"),
        ({"mib": None}, "cheap"),
        ({"natural": 4.5, "corpus": "other"}, "dear"),
        ({"errors": 0}, "dear"),
    ],
)
def test_only_a_clear_lead_is_worth_more_memory(run, dear, chosen):
    answer = recommend([run("dear", **{"mib": 900, "errors": 2} | dear), run("cheap", errors=2)])
    assert (answer.arm, "does not separate cheap from dear" in answer.reason) == (chosen, chosen == "cheap")


def test_a_blind_test_outranks_the_score(run):
    control = run("control", natural=4.6)
    answer = recommend([control, run("liked", beat=control.evidence.runtime.run_id)])
    assert answer.reason == "liked won a blind test against control."


@pytest.mark.parametrize(
    ("other", "status", "arm", "leading", "awaited"),
    [
        ({"blocker": FLAGGED}, "waiting", None, "other", ["other"]),
        ({"blocker": UNHEARD, "natural": None}, "waiting", None, "robot", ["other"]),
        ({"blocker": FLAGGED, **ROBOT, "mib": 9, "control": "robot"}, "waiting", None, "robot", ["other"]),
        ({"blocker": FLAGGED, **ROBOT, "mib": 2}, "recommended", "robot", None, []),
        ({"blocker": "the corpus has 8 case(s); `campaign run` the arm again"}, "recommended", "robot", None, []),
        ({"blocker": "a quiet host is undecided; run `campaign listen x`"}, "recommended", "robot", None, []),
        ({"blocker": "2 of 8 cases failed", "status": "rejected"}, "recommended", "robot", None, []),
    ],
)
def test_the_answer_waits_only_for_an_arm_that_may_speak_better(run, other, status, arm, leading, awaited):
    answer = recommend([run("robot", **ROBOT), run("other", **other)])
    assert (answer.status, answer.arm, answer.leading, answer.awaited) == (status, arm, leading, awaited)


def test_a_rejected_repeat_or_a_ruling_rules_an_arm_out(run):
    runs = [run("lucky", blocker="1 of 8 cases failed", status="rejected"), run("lucky"), run("slower")]
    rulings = {runs[2].evidence.runtime.run_id: Ruling("unmet", "it regressed")}
    answer = recommend(runs, rulings=rulings, absent={"mac": Ruling("refused", "it needs a Mac; find one")})

    assert (answer.status, answer.arm) == ("none", None)
    assert answer.reason == "lucky: 1 of 8 cases failed; slower: it regressed; mac: it needs a Mac."
    assert recommend([]).status == "none"


def test_a_sweep_that_nobody_transcribed_gets_a_short_answer(run):
    answer = recommend([run(f"cell{n}", blocker=UNHEARD, natural=None, mib=900 - n) for n in range(6)])

    assert answer.reason == "cell0, cell1, cell2 and 3 more: the speech has not been transcribed."
    assert "does not separate cell5 from" in answer.notes[0]


def test_arms_of_different_languages_are_no_rivals(run):
    answer = recommend([run("robot", **ROBOT), run("deutsch", language="de"), run("besser", language="German", mib=9)])

    assert (answer.arm, answer.reason) == ("robot", "For English, robot meets every requirement.")
    assert answer.notes[0].startswith("for German, the evidence does not separate besser from deutsch")


@pytest.mark.parametrize(
    ("arm", "standing"),
    [("missed-limit", "rejected"), ("busy-host", "needs_quiet_host"), ("neighbour", "needs_quiet_host")],
)
def test_the_rules_say_what_a_run_waits_for(run, arm, standing):
    real = fixture_run(arm)
    assessment = assess(real.evidence).document()
    del assessment["promotion"]["needs"][1:]  # the rest are about the fixture's small corpus and simulated host
    assert standing_of(real._replace(assessment=assessment)).standing == standing


def test_a_pending_run_of_an_earlier_release_stands_where_todays_rules_put_it(run):
    real = fixture_run("busy-host")
    del (promotion := real.assessment["promotion"])["blockers"][:]
    promotion.pop("needs", None)
    assert standing_of(real).standing == "unmet"
    assert "the policy needs" in standing_of(real).reason


def test_a_stored_qualification_opens_whole():
    stored = (FIXTURES / "qualification-1.json").read_text()
    assert json.loads(stored).items() <= Qualification.model_validate_json(stored).document().items()


def gate_on(baseline, candidate, **changes):
    comparison = against_baseline(baseline, candidate, 0.1)
    figures = [each.model_copy(update=changes) for each in comparison.configurations[1].against_control]
    comparison = with_figures(comparison, [each for each in figures if each.figure == "playback_start_ms"], 0.1)
    return upgrade_of(baseline, candidate, comparison)


@pytest.mark.parametrize(
    ("before", "after", "changes", "standing"),
    [
        ({}, {"natural": 4.0}, {}, "promotable"),
        ({}, {"natural": 3.4}, {}, "unmet"),
        ({}, {}, {"host_busy": True}, "needs_quiet_host"),
        ({}, {}, {"finding": "no_interval", "basis": "an interval needs 6 cases"}, "needs_quiet_host"),
        ({}, {}, {"finding": "unknown"}, "unmet"),
        ({"mib": None}, {}, {}, "unmet"),
    ],
)
def test_the_gate_waits_only_for_what_can_come(run, before, after, changes, standing):
    assert ruling_of(gate_on(run("old", **before), run("new", **after), **changes)).standing == standing
