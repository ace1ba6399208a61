"""The checks of the sound, on a real clip of speech and on damaged copies of it."""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from simulator.driver import step
from simulator.listeners import evidence_of
from simulator.paths import FIXTURES, REPOSITORY
from simulator.transcriber import Transcriber

from campaign.assessment.sound import CHECKS, measured_sound, sound_findings
from campaign.evidence.sound import Peak
from campaign.quality.acoustic import damage
from campaign.quality.sound.measure import Audio, measure_voice
from campaign.quality.sound.usual import Frames, UsualVoice

SPEECH, RATE = soundfile.read(REPOSITORY / "configs" / "voices" / "ljspeech-reference.flac", dtype="float32")
TEXT = "Good morning, I hope you slept well and found the coffee downstairs."
END_S = len(SPEECH) / RATE
LOUD = RATE + int(abs(SPEECH[RATE : 2 * RATE]).argmax())  # a sample in a vowel
LOUD_S = LOUD / RATE


def noise(seconds, dbfs):
    return np.random.default_rng(0).normal(0, 10 ** (dbfs / 20), round(seconds * RATE))


def sine(seconds, hertz, amplitude):
    return amplitude * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)


def inserted(samples):
    return np.insert(SPEECH, LOUD, samples)


def changed(seconds, change):
    samples, stretch = SPEECH.copy(), slice(LOUD, LOUD + round(seconds * RATE))
    samples[stretch] = change(samples[stretch])
    return samples


def eased(samples):
    return samples * np.minimum(1, np.bartlett(len(samples)) * 20)


def eased_in_50_ms(samples):
    return samples * np.minimum(1, np.bartlett(len(samples)) * len(samples) / RATE * 10) ** 2


def delayed(samples, seconds):
    """Each sample, from so many seconds earlier."""
    return np.interp(np.arange(len(samples)) - RATE * seconds, np.arange(len(samples)), samples, left=0)


def without_phase(samples):
    taper, result = np.hanning(1024), np.zeros(len(samples))
    for at in range(0, len(samples) - 1024, 256):
        frame = np.fft.irfft(abs(np.fft.rfft(samples[at : at + 1024] * taper)))
        result[at : at + 1024] += np.fft.fftshift(frame) * taper
    return 0.8 * result / abs(result).max()


def measured(*clips, rate=RATE, seams=(), text=TEXT):
    audio = (
        Audio(str(number), text, rate, np.array_split(np.float32(samples)[:, None], 3), list(seams))
        for number, samples in enumerate(clips)
    )
    return {row.request_id: row.peaks for row in measure_voice(audio)}


def found(*clips, **keys):
    return [finding for _, finding in sound_findings(measured(*clips, **keys))]


@pytest.mark.parametrize(
    ("samples", "rate"),
    [
        (SPEECH, RATE),
        (SPEECH / 10, RATE),
        (np.pad(SPEECH, RATE // 2), RATE),
        (SPEECH + noise(END_S, -60), RATE),
        (soxr.resample(SPEECH, RATE, 8000), 8000),
        (soxr.resample(SPEECH, RATE, 48_000), 48_000),
    ],
    ids=["as made", "quiet", "in digital silence", "on a noise floor", "8 kHz", "48 kHz"],
)
def test_sound_speech_is_not_flagged(samples, rate):
    assert found(samples, rate=rate) == []


def test_a_last_word_that_dies_away_slowly_is_no_step_and_a_late_drop_is():
    ending = SPEECH[3 * RATE : round(3.7 * RATE)]
    faded = np.r_[SPEECH[: 3 * RATE], ending * np.geomspace(0.3, 0.02, len(ending))]
    assert "level_step" not in {finding.kind for finding in found(faded)}
    dropped = np.r_[SPEECH[: round(2.7 * RATE)], SPEECH[round(2.7 * RATE) : round(3.7 * RATE)] / 10]
    assert "level_step" in {finding.kind for finding in found(dropped)}


FAULTS = {
    "a pop": (changed(0.001, lambda part: -0.95 * np.sign(part[0])), "click", LOUD_S),
    "a dropout": (changed(0.08, np.zeros_like), "dropout", LOUD_S),
    "a stutter": (inserted(np.tile(SPEECH[LOUD : LOUD + 2000], 3)), "stutter", LOUD_S),
    "a silent stall": (inserted(np.zeros(RATE * 8 // 5)), "stall", LOUD_S),
    "a stall in hiss": (inserted(noise(3, -42)), "noise", LOUD_S),
    "a burst": (changed(0.1, lambda part: part / 2 + noise(0.1, -14)), "noise", LOUD_S),
    "a beep": (changed(0.3, lambda part: part + sine(0.3, 2500, 0.2)), "tone", LOUD_S),
    "a shriek": (
        changed(
            0.2, lambda part: part / 2 + eased(soxr.resample(noise(1, -12)[:70], 70, len(part)) * sine(0.2, 5000, 2))
        ),
        "tone",
        LOUD_S,
    ),
    "a tail": (np.r_[SPEECH, noise(2, -12)], "noise", END_S),
    "a cut ending": (SPEECH[:LOUD], "cut_ending", LOUD_S),
    "a cut start": (SPEECH[LOUD:], "cut_start", 0),
    "a step": (SPEECH * np.interp(np.arange(len(SPEECH)), [LOUD, LOUD + 200], [0.1, 1]), "level_step", LOUD_S),
    "hum": (SPEECH + sine(END_S, 100, 0.02), "noise", 0),
    "an echo": (0.6 * (np.pad(SPEECH, (0, 4000)) + 0.5 * np.pad(SPEECH, (4000, 0))), "echo", 0),
    "a brief echo": (changed(1.3, lambda part: part + eased(0.5 * delayed(eased(part), 0.11))), "echo", LOUD_S),
    "a flanger": (0.6 * (SPEECH + delayed(SPEECH, 0.004 + sine(END_S, 0.4, 0.002))), "metallic", None),
    "a shaking pitch": (delayed(SPEECH, sine(END_S, 7, 0.002)), "flutter", None),
    "a wildly shaking pitch": (delayed(SPEECH, sine(END_S, 10, 0.0035)), "flutter", None),
    "a brief tremolo": (changed(1.5, lambda part: part * (0.6 + sine(1.5, 16, 0.4))), "flutter", LOUD_S),
    "a telephone's band": (soxr.resample(soxr.resample(SPEECH, RATE, 8000), 8000, RATE), "muffled", 0),
    "a tremolo": (SPEECH * (0.6 + sine(END_S, 11, 0.4)), "flutter", 0),
    "five bits": (np.round(SPEECH * 16) / 16, "distortion", None),
    "clipping, turned down": (SPEECH.clip(-0.1, 0.1), "distortion", None),
    "held samples": (np.repeat(SPEECH[::3], 3), "distortion", None),
    "a buzz": (without_phase(SPEECH), "metallic", None),
    "an overflow": (
        changed(0.6, lambda part: (part / abs(part).max() * 0.6 + 0.45) % 0.9 - 0.45),
        "distortion",
        LOUD_S,
    ),
    "faded chunks": (
        np.concatenate([*map(eased_in_50_ms, np.split(SPEECH, range(5000, len(SPEECH), 5000)))]),
        "flutter",
        0,
    ),
    "backwards": (SPEECH[::-1], "garbled_sound", None),
}


@pytest.mark.parametrize(("samples", "kind", "start_s"), FAULTS.values(), ids=FAULTS)
def test_what_no_speech_does_is_found_in_one_clip_and_placed(samples, kind, start_s):
    findings = found(samples)
    starts = [finding.start_s for finding in findings if finding.kind == kind]
    assert starts, findings
    assert start_s is None or starts[0] == pytest.approx(start_s, abs=0.3)


def test_dropouts_that_follow_one_another_are_marked_as_one():
    gaps = np.insert(SPEECH, np.repeat([LOUD, LOUD + 600, LOUD + 1200], RATE // 5), 0)
    (finding,) = [each for each in found(gaps) if each.kind == "dropout"]
    assert (finding.start_s, finding.end_s) == pytest.approx((LOUD_S, LOUD_S + 0.65), abs=0.05)


def test_what_repeats_too_faintly_to_hear_in_a_pause_is_no_echo():
    pause = np.tile(noise(0.1, -75), 13)
    assert "echo" not in [each.kind for each in found(np.r_[SPEECH, pause])]


def test_the_burst_of_a_t_after_its_silence_is_no_overflow():
    burst = np.r_[np.zeros(600), 0.24, 0.24, -0.24, -0.28, np.zeros(6), noise(0.04, -20)]
    (peaks,) = measured(inserted(burst)).values()
    assert peaks["overflow"].value < next(check.least for check in CHECKS if check.measure == "overflow")


def test_a_vowel_that_rises_in_a_few_milliseconds_is_no_cut_start():
    rise = 10 ** (np.minimum(0, np.arange(len(SPEECH) - LOUD) / RATE * 9000 - 90) / 20)  # 9 dB a millisecond
    assert found(SPEECH[LOUD:] * rise) == []


def test_a_habit_that_comes_in_every_degree_is_usual_and_damage_is_not():
    random = np.random.default_rng(0)

    def starting(high):
        features = random.normal(size=(400, 20))
        features[:100, 0] += np.linspace(high, 0, 100)
        return Frames(np.arange(400), np.zeros(400), features)

    passages, damaged = [*map(starting, np.linspace(0, 4, 30))], starting(0)
    damaged.features[200:300, 5] += 3
    usual = UsualVoice([*passages, damaged])
    highest, odd = (usual.peaks(each, [])["odd_stretch"].value for each in (passages[-1], damaged))
    assert highest < 2.5 < 4 < odd


def test_a_fault_at_every_seam_is_found_only_with_the_seams():
    seams = range(5000, len(SPEECH), 5000)
    faded = SPEECH * np.minimum(1, abs((np.arange(len(SPEECH)) + 2500) % 5000 - 2500) / 400)
    assert found(SPEECH, seams=seams) == []
    assert "the sound dips where chunks meet" in [finding.message for finding in found(faded, seams=seams)]
    assert "seam_dips" not in measured(faded)["0"]


def test_a_few_seams_that_fall_on_dips_by_chance_are_no_fault():
    seams = [LOUD + 1500 * number for number in range(-2, 2)]

    def dip_db(dips):
        distances = abs(np.arange(len(SPEECH))[:, None] - dips).min(axis=1)
        return measured(SPEECH * np.minimum(1, distances / 600) ** 2, seams=seams)["0"]["seam_dips"].value

    assert dip_db(seams[:2]) < 4 < dip_db(seams)


@pytest.mark.parametrize(("share", "longest_s", "count"), [(0.3, 1.5, 6), (0.57, 1.5, 0), (0.57, 3, 6)])
def test_a_voice_that_half_whispers_may_go_longer_without_a_pitch(share, longest_s, count):
    peaks = {"breathy": Peak(share, 0, 4), "voiceless": Peak(longest_s, 1, 1 + longest_s)}
    assert [each.kind for _, each in sound_findings(dict.fromkeys("abcdef", peaks))] == count * ["noise"]


def test_what_is_unusual_for_the_voice_is_found_among_its_other_clips():
    takes = [soxr.resample(SPEECH, 1, stretch) for stretch in np.linspace(0.96, 1.04, 12)]
    swell = changed(0.8, lambda part: part - 0.8 * eased(part))
    pumping = SPEECH * (0.55 + 0.45 * np.tanh(sine(END_S, 1.6, 10)))
    peaks = measured(*takes, DULL, swell, takes[0] / 5, pumping)
    findings = dict(sound_findings(peaks))

    assert found(DULL) == found(SPEECH / 5) == []
    assert {case: each.kind for case, each in findings.items()} == {
        "12": "unusual_sound",
        "13": "level_step",
        "14": "level",
        "15": "level_step",
    }
    assert peaks["15"]["level_swings"].value > 4.2 > 2 * peaks["0"]["level_swings"].value
    assert findings["12"].start_s == pytest.approx(LOUD_S, abs=0.3)
    checked = {check.measure for check in CHECKS}
    assert {*peaks["0"], "seam_clicks", "seam_dips", *damage.FAULTS} == {*checked, "symmetry", "breathy"}


@pytest.mark.parametrize("rate", [8000, 16_000])
def test_at_a_low_rate_each_sound_is_still_set_beside_its_like(rate):
    takes = [soxr.resample(SPEECH, RATE, rate * stretch) for stretch in np.linspace(0.96, 1.04, 12)]
    peaks = measured(*takes, rate=rate)
    assert list(sound_findings(peaks)) == []
    assert np.median([each["level_swings"].value for each in peaks.values()]) < 1.5


def test_takes_of_one_text_do_not_make_the_other_texts_seem_odd():
    takes = [soxr.resample(SPEECH, 1, stretch) for stretch in np.linspace(0.96, 1.04, 10)]
    numbers = [*range(10), *[0] * 20]
    audio = (Audio(str(at), str(n), RATE, [np.float32(takes[n])[:, None]], []) for at, n in enumerate(numbers))
    peaks = {row.request_id: row.peaks for row in measure_voice(audio)}
    assert peaks["29"]["odd_sounds"] == peaks["0"]["odd_sounds"]

    paces = {str(at): {"hurried": Peak(4 + 0.06 * number, 0, 4)} for at, number in enumerate(numbers)}
    assert list(sound_findings(paces))
    assert not list(sound_findings(paces, list(paces)[:10]))


def test_a_fault_in_every_take_of_one_text_shows_beside_the_other_texts(sim):
    cases = [{"id": f"take{number}", "text": TEXT} for number in range(5)]
    cases += [{"id": day, "text": TEXT.replace("Good", day)} for day in ("Monday", "Tuesday", "Friday", "Sunday")]
    (sim.folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    soundfile.write(sound := sim.folder / "sound.wav", SPEECH, RATE)
    soundfile.write(faint := sim.folder / "faint.wav", SPEECH / 5, RATE)
    sim.script("every", step("play", path=str(sound)))
    for number in range(1, 6):
        sim.script(number, step("play", path=str(faint)))
    (flag,) = sim.run(corpus="cases.jsonl").json["independent_quality"]["run_flags"]
    assert (flag["kind"], flag["case_ids"]) == ("level", [f"take{number}" for number in range(5)])


def run_of_takes(sim, clips, repeated):
    """Five takes of one text, and each of `clips` for a text of its own."""
    cases = [{"id": f"take{number}", "text": TEXT} for number in range(5)]
    cases += [{"id": f"other{at}", "text": TEXT.replace("Good", "Good" + "o" * at)} for at in range(1, len(clips) + 1)]
    (sim.folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    for number, samples in enumerate([clips[0], *5 * [repeated], *clips]):
        soundfile.write(path := sim.folder / f"{number}.wav", samples, RATE)
        sim.script(number or "every", step("play", path=str(path)))
    return sim.run(corpus="cases.jsonl")


DULL = changed(1.2, lambda part: part + eased(np.convolve(part, np.hanning(15) / 7, "same") - part))


@pytest.mark.parametrize(("repeated", "flagged"), [(DULL, [("take0", "unusual_sound")]), (SPEECH, [])])
def test_an_unusual_sound_in_every_take_of_one_text_shows_beside_four_other_texts(sim, repeated, flagged):
    others = [soxr.resample(SPEECH, 1, stretch) for stretch in (0.96, 0.98, 1.02, 1.04)]
    run = run_of_takes(sim, others, repeated)
    cases = run.json["independent_quality"]["flagged_cases"]
    assert [(case["case_id"], reason["kind"]) for case in cases for reason in case["reasons"]] == flagged
    assert not [entry for entry in run.json["promotion"]["not_judged"] if entry.startswith("sound")]
    assert sim.cli("verify", sim.latest).code == 0


def test_takes_with_no_other_text_to_set_beside_them_are_named_as_not_judged(sim):
    (sim.folder / "cases.jsonl").write_text("".join(json.dumps({"id": f"t{n}", "text": TEXT}) + "\n" for n in range(6)))
    soundfile.write(path := sim.folder / "dull.wav", DULL, RATE)
    sim.script("every", step("play", path=str(path)))
    not_judged = sim.run(corpus="cases.jsonl").json["promotion"]["not_judged"]
    assert any(entry.startswith("sound") and "too few texts" in entry for entry in not_judged)


def test_a_voice_whose_clips_vary_more_is_allowed_a_lively_one():
    def is_flagged(value, *others):
        voice = {str(at): {"odd_whole": Peak(each, 0, 4)} for at, each in enumerate((value, *others))}
        return bool(list(sound_findings(voice)))

    steady, lively = np.linspace(0.25, 0.3, 20), np.linspace(0.45, 0.55, 20)
    assert (is_flagged(1.45, *steady), is_flagged(1.45, *lively), is_flagged(2.2, *lively)) == (True, False, True)


def test_a_creaky_vowel_is_voice_and_a_whispered_one_is_not():
    pulses = np.zeros(RATE * 3 // 2)
    pulses[np.cumsum(np.random.default_rng(0).integers(RATE // 90, RATE // 40, 64))] = 1
    ring = sine(0.02, 500, 1) * np.exp(-np.arange(round(0.02 * RATE)) / (0.002 * RATE))

    def voiceless_s(source):
        vowel = np.convolve(source, ring, "same")
        return measured(inserted(vowel * 0.08 / vowel.std()))["0"]["voiceless"].value

    assert voiceless_s(pulses) < 0.85 < voiceless_s(noise(1.5, 0))


def by_espeak(text, voice="en-us"):
    wav = subprocess.run(["espeak-ng", "--stdout", "-v", voice, text], capture_output=True, check=True).stdout
    return np.frombuffer(wav[44:], "<i2") / 32768


needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
SHORT_TEXTS = ["Hello there, how are you today?", "The train leaves at noon.", "Please close the door.", "Goodbye."]
SHORT_TEXTS += ["The weather is sunny and warm.", "Good morning!", "Your battery is low.", "Yes."]
SHORT_TEXTS += ["The lights are on in the living room.", "Your order has shipped."]


@needs_espeak
@pytest.mark.parametrize("voice", ["en-us", "en-gb", "en-us+f2", "en-us+f3", "en-us+m2"])
def test_a_formant_synthesiser_is_not_flagged_with_or_without_its_echo_or_other_clips(voice):
    peaks = measured(*(by_espeak(text, voice) for text in [*SHORT_TEXTS, TEXT]), rate=22_050, text="")
    assert list(sound_findings(peaks)) == []
    assert [finding for case in peaks for finding in sound_findings({case: peaks[case]})] == []


@needs_espeak
@pytest.mark.parametrize(
    ("rate", "container", "codec"), [(22_050, "MP3", None), (24_000, "OGG", "OPUS"), (8000, "WAV", "ULAW")]
)
def test_a_codec_does_not_break_a_formant_synthesisers_cycles(rate, container, codec):
    def coded(text):
        samples = soxr.resample(by_espeak(text), 22_050, rate)
        soundfile.write(file := io.BytesIO(), samples, rate, format=container, subtype=codec)
        return soundfile.read(io.BytesIO(file.getvalue()))[0]

    assert found(*map(coded, [*SHORT_TEXTS, TEXT]), rate=rate, text="") == []


@needs_espeak
@pytest.mark.parametrize("voice", ["en-us", "en-us+f3"])
@pytest.mark.parametrize("fade", [1, 220], ids=["at zero crossings", "faded"])
@pytest.mark.parametrize("seconds", [0.06, 0.15, 0.4])
def test_a_dropout_with_no_click_is_no_pause_of_a_formant_synthesiser(voice, fade, seconds):
    clip = by_espeak(TEXT, voice)
    loud = 22_050 + abs(clip[22_050:44_100]).argmax()
    crossings = np.flatnonzero(clip[1:] * clip[:-1] <= 0) + 1
    start, end = crossings[np.searchsorted(crossings, [loud, loud + seconds * 22_050])]
    clip *= np.interp(np.arange(len(clip)), [start - fade, start, end - 1, end - 1 + fade], [1, 0, 0, 1])
    findings = found(clip, *(by_espeak(text, voice) for text in SHORT_TEXTS[:5]), rate=22_050, text="")
    assert [(each.kind, each.start_s) for each in findings] == [("dropout", pytest.approx(start / 22_050, abs=0.05))]


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_natural_voice_with_dropouts_all_through_is_not_taken_for_a_formant_synthesiser(count, is_cut):
    gains = np.convolve(np.arange(len(SPEECH)) % (RATE // 3) > RATE // 15, np.ones(440) / 440, "same")
    clip = np.pad(SPEECH * gains, (0, RATE // 3))
    if is_cut:  # the recording is trimmed closely, so it is given a natural start
        clip = np.pad(clip[:LOUD] * np.linspace(0, 4, LOUD).clip(0, 1) ** 2, (0, RATE // 3))
    kinds = [each.kind for each in found(*count * [clip])]
    assert (kinds.count("dropout") >= count, kinds.count("cut_ending")) == (True, count * is_cut)


@needs_espeak
@pytest.mark.parametrize("count", [1, 6])
def test_a_formant_synthesiser_is_flagged_only_where_it_was_cut(count):
    texts = ["We crossed the Mississippi and drove on to Iowa.", "Upgrade the program before you go.", TEXT]
    texts += [
        "Are you sure that the tickets are for tomorrow?",
        "It lifts sand from the river.",
        "I told you so, Anna.",
    ]
    clips = list(map(by_espeak, texts[:count]))
    assert found(*clips, rate=22_050) == []
    cut = [clip[: len(clip) // 2 + abs(clip[len(clip) // 2 :]).argmax()] for clip in clips]
    assert [each.kind for each in found(*cut, rate=22_050)] == count * ["cut_ending"]


def test_a_cut_in_the_quiet_last_syllable_of_every_clip_is_not_taken_for_the_voice():
    voice = {str(number): {"cut_end": Peak(-19, 4, 4.1), "dropout": Peak(-45, 1, 1.1)} for number in range(9)}
    assert [each.kind for _, each in sound_findings(voice)] == 9 * ["cut_ending"]


def test_a_cut_ending_that_silence_follows_is_still_cut():
    assert "cut_ending" in [each.kind for each in found(np.pad(SPEECH[:LOUD], (0, RATE // 3)))]


def test_a_long_clip_is_measured_in_passages_whose_ends_are_no_fault():
    takes = [soxr.resample(SPEECH, 1, stretch) for stretch in np.linspace(0.95, 1.05, 9)]
    before = np.concatenate(takes)
    (finding,) = found(np.r_[before, changed(0.08, np.zeros_like)])
    assert (finding.kind, finding.start_s) == ("dropout", pytest.approx(len(before) / RATE + LOUD_S, abs=0.05))


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(RATE),
        np.ones(RATE),
        np.eye(1, RATE, 99)[0],
        SPEECH[LOUD : LOUD + 10],
        SPEECH[LOUD:][:2300],
        noise(3, 0),
    ],
    ids=["silence", "an offset", "one sample", "ten samples", "a tenth of a second", "noise"],
)
def test_any_audio_gives_finite_measures(samples):
    peaks = [peak for clip in measured(samples).values() for peak in clip.values()]
    assert np.isfinite(peaks).all()
    assert all(0 <= peak.start_s <= peak.end_s <= len(samples) / RATE + 0.01 for peak in peaks)


def test_no_sample_stands_for_a_clip_that_is_far_worse_than_the_rest():
    voice = {str(number): {"click": Peak(13 + number / 10, 1, 1.1)} for number in range(9)}
    kinds = [(case, finding.kind) for case, finding in sound_findings(voice | {"bad": {"click": Peak(30, 1, 1.1)}})]
    assert kinds == [*((case, "click") for case in voice), ("bad", "worse_click"), ("bad", "click")]


def test_a_few_samples_are_allowed_what_the_warm_cases_of_their_voice_are():
    def kinds(measure, value, *warm):
        samples = {"sample": {measure: Peak(value, 1, 1.1)}}
        return [each.kind for _, each in sound_findings(samples, warm=[{measure: Peak(v, 1, 1.1)} for v in warm])]

    assert kinds("cut_end", -20, *[-28] * 9) == []  # as a voice that is trimmed closely ends
    assert kinds("cut_end", -7, *[-45] * 9) == kinds("cut_end", -7, *[-7] * 9) == ["cut_ending"]
    assert kinds("cut_end", -20, -28) == kinds("cut_end", -7) == ["cut_ending"]


def test_hiss_in_every_clip_hides_no_tail_of_static_in_one():
    voice = {str(number): {"background": Peak(-30, 0, 4), "drone": Peak(0, 0, 0)} for number in range(9)}
    voice["1"]["drone"], voice["2"]["drone"] = Peak(2, 4, 6), Peak(0.5, 1, 1.5)  # a tail, and a pause
    assert [(case, each.kind) for case, each in sound_findings(voice) if each.kind != "noise"] == [("1", "worse_noise")]


def test_a_shared_fault_hides_no_other_fault_at_the_same_place():
    hum = {"background": Peak(-20, 0, 4), "drone": Peak(0, 0, 0), "dropout": Peak(-55, 0, 4)}
    both = hum | {"drone": Peak(0.5, 1, 1.5), "dropout": Peak(-5, 1.4, 1.5)}
    findings = sound_findings({str(number): hum for number in range(7)} | {"both": both})
    assert [finding.kind for case, finding in findings if case == "both"] == ["dropout", "noise"]


def test_a_run_reports_a_fault_in_every_clip_of_a_voice_once_and_verifies(sim):
    cases = [{"id": f"a{number}", "text": TEXT} for number in range(6)]
    cases += [{"id": f"b{number}", "text": TEXT, "request": {"voice": "b"}} for number in range(7)]
    (sim.folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    soundfile.write(sound := sim.folder / "sound.wav", SPEECH, RATE)
    soundfile.write(tail := sim.folder / "tail.wav", FAULTS["a tail"][0], RATE)
    sim.script("every", step("play", path=str(sound)))
    for number in range(1, 7):
        sim.script(number, step("play", path=str(tail)))
    quality = sim.run(corpus="cases.jsonl").json["independent_quality"]

    (flag,) = quality["run_flags"]
    assert (flag["kind"], flag["case_ids"]) == ("noise", [f"a{number}" for number in range(6)])
    assert [case["case_id"] for case in quality["flagged_cases"]] == ["a0", "a3", "a5"]
    assert flag["places"]["a1"] == [[pytest.approx(END_S, abs=0.1), pytest.approx(END_S + 2, abs=0.1)]]
    assert sim.cli("verify", sim.latest).code == 0
    assert sim.cli("report", sim.latest, "--format", "csv").stdout.count("open,the run's noise") == 3
    for command in (["show"], ["show", "--case", "a1"], ["report", "--format", "markdown"]):
        assert "noise in 6 clips (open)" in " ".join(sim.cli(*command, sim.latest).stdout.split())


@pytest.mark.long
def test_a_sample_of_an_8_khz_voice_is_not_muffled_by_being_kept_at_16(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    for name, gain in {"case": 1, "trial": 0.9}.items():
        soundfile.write(sim.folder / f"{name}.wav", gain * soxr.resample(SPEECH, RATE, 8000), 8000)
    (sim.folder / "texts.txt").write_text(TEXT)
    sim.host(trials=True)
    sim.script("every", step("play", path=str(sim.folder / "trial.wav")))
    for moment in ("cold", 1):
        sim.script(moment, step("play", path=str(sim.folder / "case.wav")))
    sim.run(corpus="texts.txt")

    measures = measured_sound(evidence_of(sim.latest))
    assert measures["sample-0001"]["muffled"].value == pytest.approx(measures["request-0002"]["muffled"].value, abs=0.2)


def test_a_noise_gate_on_every_clip_sends_one_to_a_listener(sim):
    blocks = SPEECH[: len(SPEECH) // 220 * 220].reshape(-1, 220)
    powers = blocks.var(axis=1, keepdims=True)
    gated = np.pad((blocks * (powers > np.quantile(powers, 0.9) / 100)).ravel(), RATE // 4)
    soundfile.write(path := sim.folder / "gated.wav", gated, RATE)
    sim.script("every", step("play", path=str(path)))
    flagged = sim.run().json["independent_quality"]["flagged_cases"]

    assert [reason["kind"] for case in flagged for reason in case["reasons"]].count("abrupt_voice") == 1
    assert sim.cli("verify", sim.latest).code == 0


def test_a_voice_that_keeps_losing_its_pitch_sends_one_clip_to_a_listener(sim):
    blocks = SPEECH[: len(SPEECH) // 110 * 110].reshape(-1, 110)
    hiss = np.random.default_rng(0).permuted(blocks, axis=1).ravel()
    is_lost = sine(END_S, 1.6, 1)[: len(hiss)] > -0.2
    soundfile.write(path := sim.folder / "lost.wav", np.where(is_lost, hiss / 2, blocks.ravel()), RATE)
    sim.script("every", step("play", path=str(path)))
    flagged = sim.run().json["independent_quality"]["flagged_cases"]

    assert [reason["kind"] for case in flagged for reason in case["reasons"]].count("breathy_voice") == 1


@needs_espeak
def test_espeak_is_known_by_its_sound_behind_any_server(sim):
    soundfile.write(path := sim.folder / "espeak.wav", soxr.resample(by_espeak(TEXT), 22_050, RATE), RATE)
    (sim.folder / "texts.txt").write_text(TEXT)
    sim.script("every", step("play", path=str(path)))
    ran = sim.run(corpus="texts.txt").json
    assert (ran["outcome"], ran["independent_quality"]["flagged_cases"]) == ("complete", [])
    assert any("can hide a cut or a dropout" in entry for entry in ran["promotion"]["not_judged"])


def test_transcribe_measures_a_run_that_has_no_measures(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    run = shutil.copytree(next(FIXTURES.glob("rules-2/runs/*-scripted-arm-*")), sim.runs / "old")
    signers = FIXTURES / "rules-2" / "signers"
    assert measured_sound(evidence_of(run, signers)) == {}
    with Transcriber(run) as endpoint:
        result = sim.cli("transcribe", run, "--endpoint", endpoint.url, "--signers", signers)

    evidence = evidence_of(run)
    assert set(measured_sound(evidence)) == {row.request_id for row in evidence.cases[1:]}, result
