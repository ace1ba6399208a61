"""Home Assistant's protocol, and text that arrives a word at a time."""

import asyncio

import pytest
from simulator.driver import rows_of, step

from campaign.speech.exchange import Exchange
from campaign.speech.text_feed import timed_pieces

WYOMING = {"protocol": "wyoming"}


def test_audio_is_timed_in_any_format_and_a_bad_answer_fails_its_case_alone(sim):
    answers = {
        "stalls": [step("wyoming_audio", seconds=0.1, gap_s=0.3)],
        "wide": [step("wyoming_audio", rate=16_000, width=4, channels=2)],
        "reported an error: no such speaker": [step("wyoming_event", kind="error", data={"text": "no such speaker"})],
        "hung up before the end": [step("wyoming_audio", stop=False), step("drop")],
        "differ in rate": [step("wyoming_audio", stop=False), step("wyoming_audio", rate=16_000)],
        "states no width": [step("wyoming_event", kind="audio-chunk", data={"rate": 16_000})],
        "no Wyoming event": [step("answer")],
        "the body is empty": [step("wyoming_event", kind="audio-stop")],
        "passed 1 MiB": [step("wyoming_audio", chunks=100)],
    }
    sim.script("startup", step("speak_wyoming"))
    for number, steps in enumerate(answers.values(), 1):
        sim.script(number, *steps)
    request = WYOMING | {"body": {"voice": "john", "speaker": 3}, "max_response_size": "1MiB"}
    load = {"concurrency": [2], "duration_s": 0.3, "warmup_s": 0}
    assert sim.run(request=request, cases=len(answers), load=load).json["outcome"] == "incomplete-cases"

    _, stalls, wide, *failed = rows_of(sim.latest / "cases.jsonl")
    assert (stalls["failure"], stalls["audio_s"], len(stalls["chunks"])) == (None, 0.3, 3)
    assert (stalls["ttfa_ms"] >= 300, stalls["playback_start_ms"] >= 700) == (True, True)
    assert (wide["failure"], wide["audio_s"], wide["sample_rate"]) == (None, 0.75, 16_000)
    for words, row in zip(list(answers)[2:], failed, strict=True):
        assert words in row["failure"]["message"]
    assert sim.requests[0]["body"] == {"voice": {"name": "john", "speaker": "3"}, "text": "Text number 1."}
    assert {row["failure"] for row in rows_of(sim.latest / "load.jsonl") if "case_id" in row} == {None}


@pytest.mark.parametrize(
    ("server", "asked", "words"),
    [
        ({}, {"body": {"voice": "jon"}}, "lists no voice 'jon'; did you mean 'john'?"),
        ({"service": "asr"}, {}, "describes no text-to-speech service"),
        ({"streams": False}, {"words_per_s": 20}, "cannot take text in pieces"),
    ],
)
def test_a_server_that_cannot_do_what_is_asked_is_sent_no_text(sim, server, asked, words):
    sim.script("startup", step("speak_wyoming", **server))
    assessment = sim.run(request=WYOMING | asked).json
    assert (assessment["outcome"], sim.requests) == ("incomplete-server", [])
    assert words in assessment["outcome_reason"]


def test_a_field_that_wyoming_lacks_is_refused(sim):
    assert "no field 'speed'" in sim.cli("check", sim.arm(request=WYOMING | {"body": {"speed": 2}})).stderr


@pytest.mark.parametrize(("protocol", "words_before_sound", "audio_s"), [("wyoming", 2, 1.5), ("openai-ws", 4, 0.75)])
def test_a_text_in_pieces_is_timed_from_its_first_word(sim, protocol, words_before_sound, audio_s):
    sim.script("startup", *[step("speak_wyoming")] * (protocol == "wyoming"))
    (sim.folder / "one.txt").write_text("Hello there. Good night.\n")
    assert sim.run(request={"protocol": protocol, "words_per_s": 10}, corpus="one.txt").code == 0

    _, row = rows_of(sim.latest / "cases.jsonl")
    assert sim.requests[1]["pieces"] == ["Hello", " there.", " Good", " night."]
    assert row["audible_ttfa_ms"] >= 100 * (words_before_sound - 1)
    assert (row["last_word_ms"] >= 299, row["audio_s"]) == (True, audio_s)


def test_an_answer_that_ends_before_its_text_fails(sim):
    sim.script("startup", step("speak_wyoming"))
    sim.script("cold", step("wyoming_audio"), step("wyoming_event", kind="synthesize-stopped"))
    (sim.folder / "one.txt").write_text("Hello. " + "and " * 500 + "\n")
    reason = sim.run(request=WYOMING | {"words_per_s": 5}, corpus="one.txt").json["outcome_reason"]
    assert "ended before all of the text was sent" in reason


@pytest.mark.parametrize(
    "pieces", [[" Two", "\n\nlines \n"], ["你", "好", "。", "GPU", " 很", "快"], ["안녕", " 하세요"], ["  "]], ids=str
)
def test_the_pieces_make_up_the_text(pieces):
    async def split():
        return [piece async for piece in timed_pieces("".join(pieces), 10_000, Exchange())]

    assert asyncio.run(split()) == pieces
