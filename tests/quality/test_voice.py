"""Who speaks: found purely in made-up voices, and then through `run`, `transcribe`, `verify` and `compare`."""

import json
import zipfile

import numpy as np
import pytest
from simulator.driver import Sim, step
from simulator.sound import wav
from simulator.speakers import ANNA, BETH, CARL, RATE, babble, pcm
from simulator.transcriber import Transcriber

from campaign.assessment.voice import is_another_speaker
from campaign.comparison.compare import compare
from campaign.comparison.regression import check_regression
from campaign.custody.verified import read_verified
from campaign.evidence.voice import OddStretch
from campaign.quality.voice.measure import placed
from campaign.quality.voice.stretches import odd_stretches
from campaign.speech.timbre import profile_of

CASES = 8
VOICE_KINDS = ("other_speaker", "speaker_change", "wrong_speaker")


def strays(clips, texts=()):
    profiles = [profile_of(samples) for samples in clips]
    odd = (placed(*each, 0) for each in zip(odd_stretches(profiles, texts), profiles, strict=True))
    return [number for number, each in enumerate(odd) if is_another_speaker(each)]


@pytest.mark.parametrize(
    ("speakers", "expected"),
    [
        ([ANNA] * 10, []),
        ([ANNA] * 9 + [BETH], [9]),
        ([BETH, ANNA, ANNA, BETH, ANNA], [0, 3]),
        ([ANNA], []),
    ],
)
def test_clips_by_another_speaker_are_those_of_the_minority(speakers, expected):
    assert strays([babble(speaker, seed=seed) for seed, speaker in enumerate(speakers)]) == expected


def test_a_speaker_who_often_raises_her_voice_for_a_word_may_do_so_for_longer():
    def with_raised(seconds, seed):
        return np.concatenate([babble(ANNA, 2, seed=seed), babble((320, 1.3, 4200), seconds, seed=100 + seed)])

    clips = [np.concatenate([with_raised(0.2, seed), babble(ANNA, 2, seed=200 + seed)]) for seed in range(12)]
    *_, raised, stranger = odd_stretches([*map(profile_of, [*clips, with_raised(2.4, 50), babble(BETH)])])
    assert raised.deviations < 4 < 15 < stranger.deviations


@pytest.mark.parametrize(("deviations", "distance", "is_stranger"), [(7, 0.18, False), (9, 0.16, True), (7, 0.4, True)])
def test_a_like_voice_in_a_whole_clip_must_stand_out_more_than_a_change_of_delivery(deviations, distance, is_stranger):
    distances = {"distance": distance, "clip_distance": distance, "deviations": deviations}
    assert is_another_speaker(OddStretch(start_s=0, end_s=4, is_whole=True, speech_s=3, **distances)) == is_stranger


def test_a_speaker_who_starts_high_and_glides_down_is_one_speaker():
    def gliding(top, seed):
        rises = enumerate(np.r_[np.linspace(top, 0, 8), np.zeros(16)])
        return np.concatenate([babble((110 + 77 * rise, *CARL[1:]), 0.2, seed=50 * seed + at) for at, rise in rises])

    clips = [gliding(top, seed) for seed, top in enumerate(np.linspace(0, 1.5, 20))]
    *own, stranger = odd_stretches([*map(profile_of, [*clips, babble(BETH)])])
    assert max(each.deviations for each in own) < 5 < 15 < stranger.deviations


def test_very_short_clips_are_no_strangers():
    assert strays([babble(ANNA, 4 if seed < 6 else 0.6, seed=seed) for seed in range(30)]) == []


def test_takes_of_one_text_make_no_stranger_of_another_text_and_hide_none():
    clips = [babble(ANNA)] * 12 + [babble(ANNA, seed=seed) for seed in (1, 2, 3)] + [babble(BETH)]
    assert strays(clips, [*"a" * 12, *"bcd", "a"]) == [15]


def test_a_change_is_found_in_a_clip_that_has_no_peers():
    assert strays([np.concatenate([babble(ANNA, 5), babble(CARL, 2, seed=1)])]) == [0]


def speak(sim, name, clips, **arm):
    """Runs an arm whose server answers each case with its clip."""
    for number, samples in enumerate(clips, 1):
        (sim.folder / f"{number}.wav").write_bytes(wav(pcm(samples), RATE))
        sim.script(number, step("play", path=str(sim.folder / f"{number}.wav")))
    result = sim.run(name=name, cases=len(clips), **arm)
    assert result.code == 0, result
    return sim.latest


def transcribe(sim, run, *flags):
    with Transcriber(run) as endpoint:
        return sim.cli("transcribe", run, "--endpoint", endpoint.url, "--json", *flags)


def voice_flags(assessment):
    return {
        case["case_id"]: (reason["kind"], reason["start_s"], reason["end_s"])
        for case in assessment["independent_quality"]["flagged_cases"]
        for reason in case["reasons"]
        if reason["kind"] in VOICE_KINDS
    }


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    """Anna with two slips and a private reference; and Beth, slower and quieter, for the same request."""
    sim = Sim(tmp_path_factory.mktemp("voices"))
    (sim.folder / "my secret name.wav").write_bytes(wav(pcm(babble(ANNA, 8, seed=99)), RATE))
    clips = [babble(ANNA, seed=seed) for seed in range(CASES)]
    clips[1] = babble(BETH, seed=1)
    clips[4] = np.concatenate([clips[4][: 2 * RATE], babble(BETH, 2, seed=4)])
    anna = speak(sim, "anna", clips, voice={"reference": "my secret name.wav"})
    beth = speak(sim, "beth", [babble(BETH, 5, seed=seed) / 3 for seed in range(CASES)])
    yield sim, anna, beth
    sim.close()


def test_slips_are_placed_and_the_reference_stays_private(spoken):
    sim, anna, _ = spoken
    reference = sim.folder / "my secret name.wav"
    moved = reference.rename(sim.folder / "moved.wav")
    assert "pass --reference" in transcribe(sim, anna).stderr
    assert "is not the voice.reference" in transcribe(sim, anna, "--reference", sim.folder / "1.wav").stderr
    assessment = transcribe(sim, anna, "--reference", moved).json

    assert voice_flags(assessment) == {
        "case-2": ("other_speaker", 0, 4),
        "case-5": ("speaker_change", pytest.approx(2, abs=0.3), 4),
    }
    quality = assessment["independent_quality"]
    assert (quality["likeness"]["cases"], quality["likeness"]["unlike"]) == (CASES, 2)
    assert 1 <= quality["naturalness"]["score"] <= 5
    assert not [entry for entry in assessment["promotion"]["not_judged"] if entry.startswith(("voice", "likeness"))]
    assert sim.cli("collect", anna, "--public", "--output", sim.folder / "public.zip").code == 0
    assert sim.cli("verify", sim.folder / "public.zip", "--allow-withheld").code == 0
    with zipfile.ZipFile(sim.folder / "public.zip") as archive:
        published = b"".join(map(archive.read, archive.namelist()))
    assert b"secret name" not in published
    assert moved.read_bytes()[-2000:] not in published


def test_a_stranger_throughout_is_one_flag_of_the_run(spoken):
    sim, anna, beth = spoken
    assert "cannot be its own reference" in transcribe(sim, beth, "--reference", beth).stderr
    assert "there is no file" in transcribe(sim, beth, "--reference", "mistyped.wav").stderr
    quality = transcribe(sim, beth, "--reference", anna).json["independent_quality"]
    assert [len(flag["case_ids"]) for flag in quality["run_flags"] if flag["kind"] == "wrong_speaker"] == [CASES]
    assert "unlike the reference in 8 of 8" in " ".join(sim.cli("show", beth).stdout.split())


def test_another_speaker_for_the_same_request_is_a_regression(spoken):
    sim, anna, beth = spoken
    result = sim.cli("compare", anna, beth, "--fail-on-regression", "10%", "--json")
    entry, check = result.json["configurations"][1], result.json["regression_check"]
    assert (result.code, entry["voice"]["finding"]) == (1, "another_speaker")
    assert any("another speaker answers the same request" in words for words in check["regressions"])
    changed = {each["figure"]: each["difference"] for each in entry["speech"] if each["finding"] == "changed"}
    assert changed.keys() == {"characters_per_s", "speech_level_dbfs"}
    assert changed["speech_level_dbfs"] == pytest.approx(-9.5, abs=0.5)


@pytest.mark.parametrize(("may_be_default", "status"), [(False, "pass"), (True, "not_evaluated")])
def test_another_speaker_passes_only_if_it_is_known_to_be_the_one_asked_for(spoken, may_be_default, status):
    sim, *runs = spoken
    comparison = compare([read_verified(run, signers=None, key=sim.home / "signing_key") for run in runs])
    control, entry = comparison.configurations
    voice = entry.voice.model_copy(update={"same_request": False, "may_be_default": may_be_default})
    entry = entry.model_copy(update={"voice": voice, "runs": [], "against_control": entry.against_control[:1]})
    assert check_regression(comparison.model_copy(update={"configurations": [control, entry]}), 10).status == status


def test_cases_are_held_to_the_voice_that_each_asks_for(sim):
    for name, speaker in (("anna", ANNA), ("carl", CARL)):
        (sim.folder / f"{name}.wav").write_bytes(wav(pcm(babble(speaker, 6, seed=99)), RATE))
    asked = [{"voice": "a"}] * 3 + [{"voice": "b"}] * 2 + [{"ref_audio": "anna.wav"}, {"ref_audio": "carl.wav"}]
    cases = [{"id": f"c{number}", "text": "Some words.", "request": fields} for number, fields in enumerate(asked)]
    (sim.folder / "asked.json").write_text(json.dumps(cases))
    speakers = [ANNA] * 3 + [BETH] * 2 + [ANNA, ANNA]
    run = speak(sim, "cast", [babble(each, seed=seed) for seed, each in enumerate(speakers)], corpus="asked.json")
    assessment = transcribe(sim, run).json
    assert voice_flags(assessment) == {"c6": ("wrong_speaker", 0, 4)}
    assert "likeness: 5 case(s) ask for a voice that has no reference" in assessment["promotion"]["not_judged"]


def test_a_reference_is_hashed_by_its_content_and_must_be_audio(sim):
    def checked(content):
        (sim.folder / "me.wav").write_bytes(content)
        return sim.cli("check", sim.arm(voice={"reference": "me.wav"}))

    hashes = {checked(wav(pcm(babble(speaker)), RATE)).stdout.split()[-1] for speaker in (ANNA, BETH, ANNA)}
    assert len(hashes) == 2
    assert "is not WAV, FLAC, Ogg or MP3 audio" in " ".join(checked(b"text").stderr.split())
