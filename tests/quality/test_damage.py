"""The damage model, on a real clip of speech and on damaged copies of it."""

import json

import numpy as np
import pytest
import soundfile
import soxr
from simulator.driver import step
from simulator.paths import REPOSITORY
from simulator.transcriber import Transcriber

from campaign.assessment.sound import sound_findings
from campaign.evidence.sound import Peak
from campaign.quality.acoustic.damage import FAULTS, damage_peaks

SPEECH, RATE = soundfile.read(REPOSITORY / "configs" / "voices" / "ljspeech-reference.flac")
TEXT = "Good morning, I hope you slept well and found the coffee downstairs."
TIMES_S = np.arange(len(SPEECH)) / RATE
PART = ((0.75 - abs(TIMES_S - 3.05)) * 100).clip(0, 1)  # from 2.3 to 3.8 s
UNCHECKED = "were not checked for a second voice, a splice or a wrong sample rate"


def test_a_fault_is_placed_where_it_is_likely_and_must_last():
    odds = np.full((200, len(FAULTS)), -8.0)
    odds[50:120, 0] = odds[198:, 1] = odds[50:55, 2] = 6
    peaks = damage_peaks(odds)
    assert (peaks["second_voice"], peaks["splice"]) == (Peak(6, 0.95, 2.45), Peak(6, 3.91, 4))
    assert peaks["shaky"].value == -6
    assert list(damage_peaks(odds[:10])) == ["splice"]


def transcribed(sim, clips, **case):
    """The assessment of a run that answers with these clips."""
    cases = [{"id": name, "text": TEXT + "!" * number} | case for number, name in enumerate(clips)]
    (sim.folder / "cases.jsonl").write_text("".join(json.dumps(each) + "\n" for each in cases))
    for number, (name, samples) in enumerate(clips.items(), 1):
        soundfile.write(path := sim.folder / f"{name}.wav", 0.6 * samples, RATE)
        sim.script(number, step("play", path=str(path)))
    sim.run(corpus="cases.jsonl")
    with Transcriber(sim.latest) as endpoint:
        result = sim.cli("transcribe", sim.latest, "--endpoint", endpoint.url)
    assert result.code == 0, result
    assert sim.cli("verify", sim.latest).code == 0
    return sim.assessment


@pytest.mark.piper
def test_a_second_voice_a_splice_and_a_shake_are_placed_in_any_language(sim):
    unsteady = np.sin(2 * np.pi * np.cumsum(11 + 4 * np.sin(9 * TIMES_S)) / RATE)
    clips = {
        "sound": SPEECH,
        "higher": soxr.resample(SPEECH, 24, 22.05),
        "lower": soxr.resample(SPEECH, 22.05, 24),
        "second_voice": SPEECH + 0.7 * PART * np.roll(SPEECH, round(2.2 * RATE)),
        "splice": np.delete(SPEECH, slice(round(2.3 * RATE), round(2.7 * RATE))),
        "flutter": SPEECH * (1 + PART * (0.7 * unsteady - 0.25)),
    }
    assessment = transcribed(sim, clips, language="de")
    found = {
        (case["case_id"], reason["kind"]): (reason["start_s"], reason["end_s"])
        for case in assessment["independent_quality"]["flagged_cases"]
        for reason in case["reasons"]
        if reason["kind"] in (*clips, "playback_rate")
    }
    assert found == {
        ("second_voice", "second_voice"): pytest.approx((2.3, 3.8), abs=0.3),
        ("splice", "splice"): pytest.approx((2.3, 2.3), abs=0.15),
        ("flutter", "flutter"): pytest.approx((2.3, 3.8), abs=0.3),
    }
    assert not any(UNCHECKED in entry for entry in assessment["promotion"]["not_judged"])


@pytest.mark.piper
@pytest.mark.parametrize(("speed", "words"), [(22.05 / 16, "too high"), (16 / 22.05, "too low")])
def test_a_wrong_sample_rate_in_every_clip_is_the_runs_fault(sim, speed, words):
    quality = transcribed(sim, dict.fromkeys("abcde", soxr.resample(SPEECH, speed, 1)))["independent_quality"]
    (flag,) = (flag for flag in quality["run_flags"] if flag["kind"] == "playback_rate")
    assert words in flag["message"]
    assert flag["case_ids"] == list("abcde")


def test_without_the_model_the_assessment_says_what_was_not_checked(sim):
    assert f"sound: 1 clip(s) {UNCHECKED}" in transcribed(sim, {"sound": SPEECH})["promotion"]["not_judged"]


@pytest.mark.parametrize(("typical", "is_flagged"), [(-2.2, True), (-5.3, False)])
def test_a_high_voice_that_is_played_too_slowly_is_told_from_a_deep_one(typical, is_flagged):
    """The least that five clips of Kokoro's Heart measured at 0.73 of its rate, and the most of Kokoro's own."""
    found = sound_findings({name: {"slowed_down": Peak(typical, 0, 1)} for name in "abcde"})
    assert any(finding.kind == "playback_rate" for _, finding in found) == is_flagged
