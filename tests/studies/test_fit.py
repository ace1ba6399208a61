"""`fit`, and what counts as speech cut short."""

import json
import signal
from pathlib import Path

import pytest
from simulator.driver import step
from simulator.transcriber import Transcriber

from campaign.arms.catalog import find_corpus
from campaign.arms.resolve import resolve_arm
from campaign.comparison.cut_short import SpokenRun, cut_short
from campaign.corpora.corpus import read_corpus
from campaign.evidence.records import CaseRow
from campaign.speech.checks import Levels, check_audio
from campaign.studies.fit import _is_past_the_first

STOP = [step("host", grow_swap_mib=600), step("hang")]
SPEAK = step("answer", seconds=1.2)
QUICK = ("--settle", "0")


def at(cap, *steps):
    return step("when", body={"max_tokens": cap}, steps=list(steps))


def capped_arm(sim, values, **tables):
    sim.script("every", SPEAK)
    remedy = {"field": "max_tokens", "values": values}
    return sim.arm(cases=2, request={"body": {"max_tokens": values[0]}}, remedy=remedy, **tables)


def test_it_walks_the_values_until_one_completes_and_confirms_it(sim):
    arm = capped_arm(sim, [1024, 512, 256, 128])
    typed = arm.read_bytes()
    sim.script(2, at(1024, *STOP), at(512, *STOP), SPEAK)

    result = sim.cli("fit", arm, *QUICK, "--confirm", "1", "--output", "fitted.toml", "--json")

    assert result.code == 0, result
    attempts = result.json["attempts"]
    assert [(a["value"], a["outcome"]) for a in attempts] == [
        *((cap, "incomplete-resource") for cap in (1024, 512)),
        *[(256, "complete")] * 2,
    ]
    assert result.json["summary"] == "max_tokens = 256 completed twice, after two stops"
    assert {room["gate"]: room["headroom"] for room in result.json["headroom"]} == {
        "max_swap_growth": 512 * 2**20,
        "min_free_percent": 45,
    }
    hashes = [a["resolved_tts_configuration_sha256"] for a in attempts]
    assert (len(set(hashes)), hashes[2]) == (3, hashes[3])
    assert resolve_arm(str(sim.folder / "fitted.toml"), {}).frozen().resolved_tts_configuration_sha256 == hashes[3]
    last = json.loads((sim.folder / attempts[3]["path"] / "assessment.json").read_text())
    assert last["declared"]["parent_run"] == attempts[1]["run_id"]
    assert [earlier["run_id"] for earlier in last["earlier_attempts"]] == [attempts[2]["run_id"]]
    assert (arm.read_bytes(), sim.survivors(), list((sim.home / "attempts").iterdir())) == (typed, [], [])


def test_a_cap_that_cuts_speech_short_does_not_fit_and_the_host_settles_between_attempts(sim):
    arm = capped_arm(sim, [1024, 64])
    sim.script(1, at(1024, step("answer", seconds=2.0)), at(64, SPEAK))
    sim.script(2, at(1024, step("host", free_percentage=30), *STOP), SPEAK)

    result = sim.cli("fit", arm, *QUICK, "--settle-limit", "1.5")

    assert result.code == 3, result
    assert "case-1: 1.2 s of audio, against 2.0 s with max_tokens at 1024" in result.stdout
    assert "case-2:" not in result.stdout
    assert "no fit was found in two runs (one stop and one run that cut speech short)" in result.stdout
    assert "waiting for the host: free memory is 30%, and was 60% before the last run" in result.stderr
    assert "attempt 2: it began on a host that had not settled" in result.stdout


def test_a_confirmation_that_stops_undoes_the_fit(sim):
    arm = capped_arm(sim, [1024])
    sim.script(1, step("mark", name="busy"), step("wait_for", name="go"), SPEAK)
    process = sim.start("fit", arm, *QUICK, "--confirm", "2", "--json")
    sim.reached("busy")
    sim.script(1, *STOP)  # a server reads its script as it starts
    (sim.stage / "go").touch()
    result = sim.finish(process)

    assert (result.code, result.json["fits"]) == (3, False)
    assert [attempt["outcome"] for attempt in result.json["attempts"]] == ["complete", "incomplete-resource"]


def test_a_configuration_that_was_stopped_before_does_not_fit_by_luck(sim):
    arm = capped_arm(sim, [1024, 512])
    sim.script(2, *STOP)
    stop = sim.cli("run", arm, "--runs-dir", "elsewhere", "--json").json["run_id"]
    sim.script(2, SPEAK)

    result = sim.cli("fit", arm, *QUICK, "--confirm", "1", "--output", "fitted.toml", "--json")

    attempts = [(a["value"], a["outcome"], a["stopped_before"]) for a in result.json["attempts"]]
    assert attempts == [(1024, "complete", stop), *[(512, "complete", None)] * 2], result
    assert (result.code, result.json["value"], result.json["output"]) == (0, 512, "fitted.toml")
    assert result.json["summary"].endswith("after one run of a configuration that was stopped before")


def test_an_earlier_stop_in_start_up_ends_the_search_until_the_model_changes(sim):
    (model := sim.folder / "model.onnx").write_text("large")
    arm = capped_arm(sim, [1024, 512], vars={"model": str(model)})
    sim.script("startup", *STOP)
    assert sim.cli("run", arm).code == 3
    sim.script("startup")

    result = sim.cli("fit", arm, *QUICK, "--json")
    assert (result.code, len(result.json["attempts"])) == (3, 1), result
    assert "before the first request" in result.json["summary"]

    model.write_text("small")
    assert sim.cli("fit", arm, *QUICK, "--json").json["value"] == 1024


def test_an_earlier_stop_that_other_programs_caused_does_not_count(sim):
    arm = capped_arm(sim, [1024, 512])
    idle = {"pressure_full_us": 0, "pool_bytes": 16 * 2**30, "anonymous_bytes": 2**30}
    sim.host(strain=idle)
    sim.script(2, step("host", free_percentage=10, strain=idle | {"anonymous_bytes": 9 * 2**30}), step("hang"))
    assert sim.cli("run", arm, "--json").json["resource_gate"]["breach"]["caused_by"] == "others"
    sim.host(free_percentage=60)
    sim.script(2, SPEAK)

    result = sim.cli("fit", arm, *QUICK, "--json")
    assert result.json["summary"] == "max_tokens = 1024 completed once, as the arm stands", result


@pytest.mark.parametrize(
    ("moment", "steps", "code", "words"),
    [("startup", STOP, 3, "before the first request"), (1, [step("exit", code=1)], 4, "only for resource stops")],
)
def test_it_ends_at_what_no_request_field_can_mend(sim, moment, steps, code, words):
    arm = capped_arm(sim, [1024, 512])
    sim.script(moment, *steps)
    result = sim.cli("fit", arm, *QUICK, "--json")
    assert (result.code, len(result.json["attempts"]), words in result.json["summary"]) == (code, 1, True), result


def test_ctrl_c_seals_the_attempt_and_starts_no_other(sim):
    arm = capped_arm(sim, [1024, 512])
    sim.script(1, step("mark", name="busy"), step("hang"))
    process = sim.start("fit", arm, *QUICK, "--json")
    sim.reached("busy")
    process.send_signal(signal.SIGINT)
    result = sim.finish(process)

    assert (result.code, [a["outcome"] for a in result.json["attempts"]], sim.survivors()) == (5, ["interrupted"], [])


def test_an_arm_with_no_remedy_is_refused_before_any_run(sim):
    result = sim.cli("fit", sim.arm())
    assert (result.code, "has no [remedy]" in result.stderr, sim.runs.exists()) == (2, True, False)


def test_a_recogniser_finds_a_lost_ending_that_no_duration_shows(sim):
    pytest.importorskip("jiwer")
    sim.script(2, at(1024, *STOP), SPEAK)
    with Transcriber(sim.runs, {"case-2": "Text."}) as endpoint:
        arm = capped_arm(sim, [1024, 512], transcription={"automatic": True, "endpoint": endpoint.url})
        result = sim.cli("fit", arm, *QUICK, "--json")

    last = result.json["attempts"][-1]
    assert (result.code, last["outcome"], last["transcribed"]) == (3, "complete", True), result
    assert last["cut_short"] == [{"case_id": "case-2", "reason": '"number 2" was not heard'}]


def test_an_arm_from_remedy_is_held_against_its_parent_run(sim):
    arm = capped_arm(sim, [1024, 64])
    sim.script(1, at(1024, step("answer", seconds=2.0)), at(64, SPEAK))
    sim.script(2, at(1024, *STOP), SPEAK)
    assert sim.cli("run", arm).code == 3
    result = sim.cli("fit", sim.cli("remedy", "latest", "--json").json["output"], *QUICK)
    assert (result.code, "against 2.0 s with max_tokens at 1024" in result.stdout) == (3, True), result


def heard(value, seconds, *, short="", long="", lost=None, sizes=None, phase="warm"):
    """Case n has a text of 20 n characters, or of its size. With `lost`, every case was transcribed."""

    def row(case, length):
        kinds = [kind for kind, cases in (("too_short", short), ("too_long", long)) if case in cases]
        findings = [{"kind": kind, "message": kind} for kind in ("clipping", *kinds)]
        checks = {"clipped_fraction": 0, "longest_silence_s": 0, "findings": findings}
        names = {"request_id": "r", "case_id": case, "phase": phase, "failure": None}
        return CaseRow(**names, audio_s=length, audio_checks=checks)

    rows = [row(str(number), length) for number, length in enumerate(seconds, 1)]
    texts = {str(n): ("word " * 99)[: sizes[n - 1] if sizes else 20 * n] for n in range(1, len(rows) + 1)}
    return SpokenRun(
        value, rows, texts, {} if lost is None else {case: "lost" if case in lost else None for case in texts}
    )


def judged(*arguments, is_lowered=True):
    """The cases that were cut, a bar, and those that are only doubted."""
    return "|".join("".join(case.case_id for case in cases) for cases in cut_short(*arguments, is_lowered=is_lowered))


@pytest.mark.parametrize(
    ("attempt", "earlier", "cases"),
    [
        (heard(512, [2, 4, 6, 8]), heard(1024, [2.2, 4.6, 5.5]), "|"),
        (heard(512, [2, 4, 4.4]), heard(1024, [2, 4, 6]), "3|"),
        (heard(512, [2, 4, 4.4]), heard(None, [2, 4, 6]), "3|"),
        (heard(512, [2, 4, 4.4]), heard(256, [2, 4, 6]), "|"),
        (heard(512, [2, 4, 6]), heard(1024, [2, 4, 60], long="3"), "|"),
        (heard(512, [2, 4, 6], short="2"), heard(1024, [2]), "2|"),
        (heard(512, [2, 4, 6], short="2"), heard(1024, [2, 4], short="2"), "|2"),
        (heard(512, [1, 2, 3], short="123"), heard(1024, [1], short="1"), "|123"),
        (heard(512, [1, 2, 3, 3], short="1234"), heard(1024, [1], short="1"), "34|12"),
        (heard(512, [2, 4, 5, 5.01, 5]), heard(1024, [2, 4]), "345|"),
        (heard(512, [2, 4, 5, 5]), heard(1024, []), "34|"),
        (heard(512, [2, 4, 5, 5.01], sizes=[20, 40, 50, 56]), heard(1024, []), "|"),
        (heard(512, [5, 5, 5], short="3"), heard(1024, [5]), "|123"),
        (heard(512, [2, 4, 6], lost="3"), heard(1024, [2, 4], lost=""), "3|"),
        (heard(512, [2, 4, 5.8], lost="3"), heard(1024, [2, 4, 6], lost=""), "3|"),
        (heard(512, [2, 4, 6], lost="1"), heard(1024, [2, 4], lost="1"), "|1"),
        (heard(512, [2, 4, 4.4], lost=""), heard(1024, [2, 4, 6]), "|3"),
        (heard(512, []), heard(1024, []), "|"),
        # The stop came at the cold request, or just after it.
        (heard(512, [2, 4, 6, 7]), heard(1024, []), "4|"),
        (heard(512, [2.3, 3.8, 6.4, 7]), heard(1024, []), "|"),
        (heard(512, [2.3, 3.8, 9, 9], sizes=[20, 40, 200, 200]), heard(1024, []), "34|"),
        (heard(512, [0.9, 0.9, 15], sizes=[7, 7, 300]), heard(1024, []), "|"),
        (heard(512, [0.2, 0.4, 0.6], short="123"), heard(1024, []), "|123"),
        (heard(512, [0.2, 0.4, 0.6, 1], short="1234", sizes=[20, 40, 60, 200]), heard(1024, []), "4|123"),
        (heard(512, [1, 1, 1, 3], short="1234"), heard(1024, []), "1234|"),
        (heard(512, [5, 5, 5]), heard(1024, [5], phase="cold"), "|123"),
        (heard(512, [3, 3, 3]), heard(1024, [5], phase="cold"), "123|"),
        # A cap a little under one that cut speech, and one that a whole text just fills.
        (heard(480, [2, 4, 4.8, 4.8]), heard(512, [2, 4, 5.1, 5.1]), "34|"),
        (heard(512, [2, 4, 6, 8, 8]), heard(1024, [2, 4, 6, 8]), "5|4"),
        (heard(512, [2, 4, 6, 8, 8, 8]), heard(1024, [2, 4, 6, 8, 8]), "|456"),
        # A voice that repeats itself exactly.
        (heard(512, [2.3, 3.8, 5.5]), heard(1024, [2.3, 3.8, 6]), "3|"),
        (heard(512, [2.2, 3.9, 5.5]), heard(1024, [2.3, 3.8, 6]), "|"),
    ],
)
def test_which_cases_a_lower_cap_cut_short(attempt, earlier, cases):
    assert judged("max_tokens", attempt, [earlier]) == cases


@pytest.mark.parametrize(
    "lasts",
    [
        lambda text: 0.06 * len(text),
        lambda text: 0.005 * len(text),
        lambda text: 0.3 * len(text.split()),
        lambda text: 0.05 * len(text.split()),
        lambda text: 0.4 + 0.06 * len(text) + 0.3 * text.count(","),
    ],
)
@pytest.mark.parametrize("kept", [1, 0.8, 0.5])
@pytest.mark.parametrize("reached", [0, 54])
def test_on_the_shipped_corpus_a_cap_is_found_at_any_pace_and_wherever_the_stop_came(lasts, kept, reached):
    """Its six long texts are within a tenth of one length."""
    cases = read_corpus(find_corpus("warm-60", Path()))
    cap = kept * max(lasts(case.text) for case in cases)

    def spoken(value, cases):
        names = {"request_id": "r", "phase": "warm", "failure": None}
        rows = [
            CaseRow(**names, case_id=case.id, audio_s=length, audio_checks=check_audio(Levels(0, 0), length, case))
            for case in cases
            for length in [min(cap, lasts(case.text))]
        ]
        return SpokenRun(value, rows, {case.id: case.text for case in cases}, {})

    found = cut_short("max_tokens", spoken(512, cases), [spoken(1024, cases[:reached])], is_lowered=True)
    assert [case.case_id for case in found.cut] == [case.id for case in cases if lasts(case.text) > cap]


def test_a_quicker_pace_or_another_model_cuts_nothing():
    slow = [heard(1.0, [2, 4, 6, 8, 10])]
    assert judged("length_scale", heard(0.6, [1.2, 2.4, 3.6, 4.8, 6]), slow) == "|"
    assert judged("length_scale", heard(0.6, [1.2, 2.4, 3.6, 2, 6]), slow) == "4|"
    assert judged("model", heard("small", [1, 2, 3]), [heard("large", [2, 4, 6])]) == "|"


@pytest.mark.parametrize(
    ("before", "attempt", "cases"),
    [
        ([5, 5.5], heard(0.6, [3, 3.3], sizes=[50, 55]), "|"),
        ([5, 5.5], heard(0.6, [3, 3.3, 3.6, 2.4], sizes=[50, 55, 60, 40]), "|"),
        ([1, 10.5], heard(0.5, [0.75, 5.5], sizes=[10, 200]), "|"),  # the silence around a text does not shrink
        ([2, 4], heard(0.5, [1, 2], short="2"), "|2"),
        ([5, 5], heard(0.6, [3, 3], sizes=[50, 50]), "|12"),  # a cap would look the same
        ([6], heard(0.6, [3.6, 1.2], sizes=[60, 20]), "|1"),
        # A cap whose name does not say so.
        ([2, 6], heard(0.6, [2, 3]), "2|"),
        ([4, 6], heard(0.6, [3, 3]), "12|"),
        ([5, 5], heard(0.6, [3, 3], sizes=[50, 50], lost="2"), "2|1"),
    ],
)
def test_a_quicker_pace_is_not_taken_for_a_cut_where_the_stopped_run_finished_few_cases(before, attempt, cases):
    assert judged("length_scale", attempt, [heard(1.0, before)]) == cases


def test_at_the_highest_value_only_the_mark_of_a_cap_undoes_the_fit():
    assert judged("max_tokens", heard(1024, [2, 4, 6], short="1", lost="12"), [], is_lowered=False) == "|12"
    assert judged("max_tokens", heard(1024, [2, 4, 5, 5]), [], is_lowered=False) == "34|"
    assert judged("max_tokens", heard(1024, [2, 4, 6, 7]), [], is_lowered=False) == "4|"
    assert judged("length_scale", heard(1.0, [2, 4, 6, 7]), [], is_lowered=False) == "|4"


def test_a_value_under_the_first_counts_as_lowered_though_it_is_not_listed(tmp_path):
    (tmp_path / "a.toml").write_text('server.command = ["x"]\nremedy = { field = "n", values = [1024, 512] }\n')
    arm = resolve_arm(str(tmp_path / "a.toml"), {})
    assert [value for value in (None, 2048, 1024, 600, 512, 300) if _is_past_the_first(value, arm)] == [600, 512, 300]
