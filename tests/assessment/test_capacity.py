"""The search of `campaign size`, against servers that are plain functions."""

import random

import pytest

from campaign.arms.frozen import Configuration
from campaign.assessment.capacity.hearing import clips_to_hear, hearing_of
from campaign.assessment.capacity.probes import judge_as_sent, judge_probes
from campaign.assessment.capacity.search import listeners_edge, next_launch, text_edge
from campaign.corpora.corpus import Case
from campaign.evidence.cpu import CpuUse
from campaign.evidence.sizing import Answer, HeardAnswer, Measurement, Probe, ProbeRow, ProbeStop, SizeBounds, Sizing
from campaign.quality.words.scoring import score

BOUNDS = SizeBounds(characters=12_800, listeners=32)
BUSY = CpuUse(wall_s=10, cores=2, server_s=4, others_s=16)
ARM = Configuration(
    server={"command": ["server"], "url": None, "stop_command": None}, request={"body": {}}, gates={}, corpus_sha256=""
)


def answered(probe, spoken_s=None, **more):
    answer = {
        "characters": probe.characters,
        "failure": None,
        "spoken_s": spoken_s or probe.characters / 16,
        "rtf": 0.1,
    }
    return {"answers": [Answer(**answer | more)] * probe.listeners}


def searched(server, bounds=BOUNDS):
    """The edges of length and of listeners that a whole search finds, and the launches that it took."""
    measured, launches = [], 0
    while launch := next_launch(judge_probes(measured, ARM), bounds):
        launches += 1
        assert launches < 30
        for probe in launch.probes:
            measured.append(Measurement(probe=probe, launch=launches, **server(probe)))
            if judge_as_sent(measured, ARM)[-1].fault:
                break
    judged = judge_probes(measured, ARM)
    text = text_edge(judged)
    return text, text.level and listeners_edge(judged, text.level), launches


def test_with_nothing_giving_way_both_edges_are_open():
    text, listeners, launches = searched(answered)
    assert (text.level, text.is_open, listeners.level, listeners.is_open, launches) == (12_800, True, 10, True, 5)


def test_a_server_that_cannot_be_restarted_is_never_sent_much_more_than_it_has_served():
    asked = []

    def server(probe):
        asked.append(probe)
        return answered(probe, rtf=2 if probe.characters > 3000 or probe.listeners > 20 else 0.1)

    text, listeners, launches = searched(server, BOUNDS.model_copy(update={"can_restart": False}))
    assert (text.level, listeners.level, launches) == (2786, 19, 6)
    assert (max(probe.characters for probe in asked), max(probe.listeners for probe in asked)) == (3200, 21)


@pytest.mark.parametrize("in_seconds", [False, True], ids=["characters", "seconds"])
def test_a_silent_limit_is_never_overstated_and_is_found_closely(in_seconds):
    """Each text has a pace of its own, which strays less the longer it is: by 4% for 100 characters."""
    shares = []
    for limit in range(300, 9000, 433):
        chance = random.Random(limit)

        def server(probe, limit=limit, chance=chance):
            said = probe.characters if in_seconds else min(limit, probe.characters)
            spoken_s = said / 16 * chance.gauss(1, 0.4 / said**0.5)
            return answered(probe, min(spoken_s, limit / 16) if in_seconds else spoken_s)

        text, _, _ = searched(server)
        assert text.beyond.fault.kind == "words"
        shares.append(text.level / limit)
    assert 0.85 < min(shares) <= max(shares) <= 1


@pytest.mark.parametrize(("factor", "kind"), [(0.01, "words"), (0.5, "words"), (0.75, "words"), (1.5, "pace")])
def test_a_change_of_pace_past_a_length_is_an_edge(factor, kind):
    text, _, _ = searched(
        lambda probe: answered(probe, probe.characters / 16 * (factor if probe.characters > 1000 else 1))
    )
    assert (870 <= text.level <= 1000, text.beyond.fault.kind) == (True, kind)


def test_the_result_is_true_of_its_length_and_its_listeners_together():
    def server(probe):
        is_too_much = probe.characters * probe.listeners > 6000 or (probe.characters > 1900 and probe.punctuated)
        return {"answers": [], "stop": ProbeStop(kind="gate", message="")} if is_too_much else answered(probe)

    text, listeners, _ = searched(server)
    assert (1900 / 1.15 <= text.level <= 1900, listeners.level, listeners.is_open) == (True, 3, False)


def test_a_result_that_fails_on_a_fresh_server_is_lowered():
    def server(probe):
        is_failing = probe.characters > 2000 or probe.listeners > (3 if probe.is_repeat else 5)
        return answered(probe, failure={"kind": "http_error", "message": "HTTP 503"} if is_failing else None)

    assert searched(server)[1].level == 3


@pytest.mark.parametrize(("cpu", "is_open"), [(None, False), (BUSY, True)], ids=["quiet", "busy"])
def test_speech_slower_than_it_plays_is_an_edge_unless_the_host_was_busy(cpu, is_open):
    _, listeners, _ = searched(lambda probe: answered(probe, rtf=0.19 * probe.listeners) | {"cpu": cpu})
    assert (listeners.level, listeners.is_open) == (5, is_open)


@pytest.mark.parametrize(("usual_errors", "least", "most"), [(1, 305, 350), (9, 12_800, 12_800)])
def test_a_recogniser_finds_garbled_speech_only_if_it_follows_short_texts(usual_errors, least, most):
    def server(probe):
        wrong = "garbled" if probe.characters > 350 else None
        return answered(probe) | {"heard": [HeardAnswer(errors=usual_errors, length=20, wrong_passage=wrong)]}

    assert least <= searched(server)[0].level <= most


def test_a_late_answer_with_the_right_words_stands_for_the_lighter_ones():
    def server(probe):
        is_heard = probe.listeners not in (2, 3, 4)
        heard = [HeardAnswer(errors=1, length=20, wrong_passage=None)] * (is_heard or probe.is_repeat)
        return answered(probe, rtf=0.21 * probe.listeners) | {"heard": heard}

    _, listeners, _ = searched(server)
    assert (listeners.level, listeners.is_open) == (4, False)


WORDS = [
    first + second for first in ("bar", "mol", "tin", "sup", "wex") for second in ("a", "et", "ik", "om", "ul")
] * 4


def transcript(heard, request_id="sample"):
    return score(Case(id="a", text=" ".join(WORDS)), " ".join(heard), request_id=request_id, audio_sha256="")


@pytest.mark.parametrize(
    ("heard", "words"),
    [
        (["dog" if place % 7 == 0 else word for place, word in enumerate(WORDS)], None),
        (WORDS[:40] + ["dog"] * 20 + WORDS[60:], "40% of the way in"),
        (WORDS[:40] + WORDS[60:], "of the way in"),
        (WORDS[:-4], "the ending"),
    ],
    ids=["some misheard", "garbled", "skipped", "cut"],
)
def test_a_passage_is_told_from_scattered_errors(heard, words):
    passage = hearing_of(transcript(heard)).wrong_passage
    assert words in passage if words else passage is None


def test_only_the_clips_that_can_move_an_edge_are_heard():
    probes = [Probe(characters=50 * 2**step, punctuated=False) for step in range(8)]
    rows = [ProbeRow(probe=probe, **answered(probe, clip=str(probe.characters))) for probe in probes]
    sizing, heard = Sizing(launch=1, bounds=BOUNDS, probes=probes, seconds=1, why_unheard=None, earlier=[]), []
    for clip in clips_to_hear(sizing, rows, heard):
        heard.append(transcript(WORDS[:50] if int(clip) > 2000 else WORDS, clip))
    assert [each.request_id for each in heard] == ["50", "100", "200", "6400", "3200", "1600"]
