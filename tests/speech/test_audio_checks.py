"""What is found in a clip with no model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulator.driver import rows_of, step
from simulator.paths import REPOSITORY
from simulator.sound import RATE, wav

from campaign.corpora.corpus import Case, read_corpus
from campaign.speech.audio import decode
from campaign.speech.checks import LevelMeter, check_audio
from campaign.speech.containers import wav_layout
from campaign.speech.pace import plausible_duration

SENTENCE = "Good morning, I hope you slept well and found the coffee downstairs."


def hum(seconds, amplitude=0.3):
    return amplitude * np.sin(2 * np.pi * 220 * np.arange(round(seconds * RATE)) / RATE)


def findings(*parts, text=SENTENCE):
    samples = np.concatenate(parts)
    pcm = np.rint(samples * 32767).clip(-32768, 32767).astype("<i2")
    body = wav(pcm.tobytes(), channels=samples.ndim)
    audio = decode(body, wav_layout(body))
    return check_audio(audio.levels, audio.seconds, Case(id="a", text=text)).findings


def kinds(*parts, text=SENTENCE):
    return [finding.kind for finding in findings(*parts, text=text)]


def test_each_finding_says_where_to_listen():
    found = findings(hum(1), hum(0.5, amplitude=2), np.zeros(3 * RATE), hum(1), text="No.")
    assert [(each.kind, each.start_s, each.end_s) for each in found] == [
        ("clipping", 1, 1.5),
        ("long_silence", 1.5, 4.5),
        ("too_long", 0, 5.5),
    ]


def test_ordinary_audio_has_no_finding():
    assert kinds(hum(2), np.zeros(RATE), hum(2)) == []


def test_flat_tops_are_clipping_and_a_normalised_peak_is_not():
    assert kinds(hum(3.9), hum(0.1, amplitude=2)) == ["clipping"]
    assert kinds(hum(4, amplitude=1)) == []


def test_clipping_in_one_channel_is_not_averaged_away():
    assert kinds(np.stack([hum(4, amplitude=2), hum(4)], axis=1)) == ["clipping"]


@pytest.mark.parametrize("place", range(3), ids=["start", "middle", "end"])
@pytest.mark.parametrize(("seconds", "found"), [(1.9, []), (2.1, ["long_silence"])])
def test_a_silence_over_two_seconds_is_found_anywhere(place, seconds, found):
    parts = [hum(2), hum(2)]
    parts.insert(place, np.zeros(round(seconds * RATE)))
    assert kinds(*parts) == found


def test_faint_noise_on_an_offset_is_still_silence():
    assert kinds(hum(2), 0.1 + np.random.default_rng(0).normal(0, 0.001, 3 * RATE), hum(2)) == [
        "long_silence",
        "dc_offset",
    ]


@pytest.mark.parametrize(("offset", "found"), [(0.01, []), (0.3, ["dc_offset"]), (-0.05, ["dc_offset"])])
def test_an_offset_is_flagged_even_where_the_channels_cancel(offset, found):
    speech = np.concatenate([hum(4), np.random.default_rng(0).normal(0, 0.0002, RATE // 4)])
    assert kinds(0.6 * speech + offset) == found
    assert kinds(np.stack([speech + offset, speech - offset], axis=1)) == found


@pytest.mark.parametrize(("seconds", "found"), [(1.5, ["too_short"]), (2.5, []), (9, []), (15, ["too_long"])])
def test_the_duration_must_suit_the_text(seconds, found):
    assert kinds(hum(seconds)) == found


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("No.", 0.3),
        ("No.", 2),
        ("$2,905.16", 5),
        ("1000000000000", 0.9),
        ("今天早上我们一起去市场买了很多新鲜的水果。", 5),
        ("안녕하세요, 오늘 날씨가 정말 좋네요.", 3),
        ('<prosody rate="fast" pitch="+2st" volume="loud">Yes.</prosody> [laughs quietly to herself]', 0.5),
        ("???", 0.5),
    ],
)
def test_a_natural_reading_of_an_unusual_text_is_plausible(text, seconds):
    least, most = plausible_duration(text)
    assert least <= seconds <= most


def test_every_shipped_case_can_be_too_short():
    cases = read_corpus(REPOSITORY / "configs" / "corpora" / "warm-60.jsonl")
    assert min(plausible_duration(case.text)[0] for case in cases) > 1


@given(st.lists(st.integers(0, 4 * RATE), max_size=6))
def test_the_levels_do_not_depend_on_where_blocks_end(cuts):
    samples = np.concatenate([hum(1, 1.5), np.zeros(2 * RATE), hum(1, 1.02)]).astype(np.float32)[:, None]
    whole, pieces = LevelMeter(RATE), LevelMeter(RATE)
    whole.feed(samples)
    for block in np.split(samples, sorted(cuts)):
        pieces.feed(block)
    assert pieces.levels() == whole.levels()


def test_a_run_flags_cut_and_endless_speech_and_fails_neither(sim):
    (sim.folder / "long.jsonl").write_text("".join(f'{{"id": "{n}", "text": "{SENTENCE}"}}\n' for n in "abc"))
    sim.script("every", step("answer", seconds=4))
    sim.script(2, step("answer", seconds=1))
    sim.script(3, step("answer", seconds=20))
    result = sim.run(corpus="long.jsonl")

    assert (result.code, result.json["tts"]["successful_warm_cases"]) == (0, 3)
    flagged = result.json["independent_quality"]["flagged_cases"]
    assert {case["case_id"]: [reason["kind"] for reason in case["reasons"]] for case in flagged} == {
        "b": ["too_short"],
        "c": ["too_long"],
    }
    assert rows_of(sim.latest / "cases.jsonl")[1]["audio_checks"]["findings"] == []
