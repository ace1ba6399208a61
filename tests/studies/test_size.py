"""`campaign size`, whole. The search's own edges are in tests/assessment/test_capacity.py."""

import signal

import jsonschema
import pytest
from schemas import published
from simulator.driver import step
from simulator.forgery import sign_again
from simulator.transcriber import Transcriber

from monitors.sizes import MIB

pytestmark = pytest.mark.long

SPEAK = step("speak", per_character_s=0.02)
BATCH = {"real_time": False}  # so that no edge depends on this machine's speed


def size(sim, *flags, characters=400, listeners=1, start=False, **tables):
    bounds = ("--max-characters", characters, "--max-listeners", listeners)
    words = ("size", sim.arm(cases=None, service=BATCH, **tables), "--json", "--settle", 0, *bounds, *flags)
    if start:
        return sim.start(*words)
    result = sim.cli(*words)
    assert sim.survivors() == []
    return result


def test_a_silent_limit_and_a_memory_gate_give_one_signed_result(sim):
    """Each text takes about 50 MiB at the limit, so two listeners fit under the gate and three do not."""
    work = step("work_in_memory", kib_per_character=150, takes_s=0.3)
    sim.script("every", step("when_longer", characters=200, steps=[work]), step("speak", most_characters=380))
    gates = {"max_server_memory": "145MiB"}
    result = size(sim, "--no-transcribe", characters=800, listeners=3, gates=gates)
    capacity, run = result.json["capacity"], sim.latest

    assert (result.code, capacity["listeners"], capacity["at_least"]) == (0, 2, []), result
    assert 0.8 * 380 <= capacity["text_characters"] <= 380
    assert 2 * 150 * 1024 * capacity["text_characters"] < capacity["memory_bytes"] <= 145 * MIB
    assert [probe["kind"] for probe in capacity["gave_way"]] == ["words", "gate"]
    assert (capacity["finished"], capacity["repeated"]) == (True, True)
    assert capacity["summary"].startswith(
        f"correct up to {capacity['text_characters']} characters and 2 listeners; needs"
    )
    assert "Memory by listeners" in result.stderr
    jsonschema.validate(result.json, published("assessment.schema.json"))

    (listed,) = sim.cli("list", "--json").json
    assert (listed["arm"], listed["promotion"], capacity["summary"] in listed["promotion_note"]) == (
        "arm-size",
        "pending",
        True,
    )
    assert sim.cli("report", run, "--output", "report.html").code == 0
    assert "Memory by characters" in (sim.folder / "report.html").read_text()
    assert sim.cli("collect", run, "--output", "public.zip", "--public").code == 0
    assert sim.cli("verify", "public.zip", "--allow-withheld").code == 0
    assert "no cases to compare" in sim.cli("compare", run, "public.zip").stderr

    sim.script("cold", step("exit", code=1))
    assert sim.run(cases=None, service=BATCH, gates=gates).json["earlier_attempts"] == []
    sign_again(run, lambda forged: forged["capacity"].update(listeners=3))
    assert "capacity.listeners is 3, but the evidence gives 2" in sim.cli("verify", run).stdout


def test_the_recogniser_finds_garbled_words_that_last_as_long_as_the_right_ones(sim):
    def garbled(text):
        return text if len(text) <= 330 else text[:200] + " la" * (len(text[200:]) // 5)

    sim.script("every", SPEAK)
    with Transcriber(sim.runs, {"samples": garbled}) as endpoint:
        result = size(sim, transcription={"endpoint": endpoint.url})
    capacity = result.json["capacity"]
    assert (330 / 1.15 <= capacity["text_characters"] <= 330, capacity["why_unheard"]) == (True, None), result
    assert ("garbled" in capacity["gave_way"][0]["message"], capacity["at_least"]) == (True, ["listeners"])
    assert not list((sim.home / "verdicts").glob("*.json"))
    assert sim.cli("verify", "latest").code == 0


def test_listeners_who_get_one_anothers_speech_are_not_counted_and_no_gate_stays_off(sim):
    sim.script("every", step("speak", takes_s=0.3, shares="buffer"))
    result = size(sim, "--no-transcribe", characters=100, listeners=2, gates={"min_free_percent": "off"})
    capacity = result.json["capacity"]
    assert capacity["summary"].startswith("correct up to at least 100 characters and 1 listener;")
    assert capacity["gave_way"][0]["message"] == "a listener got another's speech"
    assert result.json["declared"]["overrides"] == {"gates.min_free_percent": 15}


@pytest.mark.parametrize(("flags", "code"), [((), 5), (("--budget", 8), 0)], ids=["ctrl-c", "budget"])
def test_a_search_that_is_cut_short_says_at_least(sim, flags, code):
    sim.script("every", step("when_longer", characters=50, steps=[step("mark", name="long"), step("hang")]), SPEAK)
    sim.script("cold")
    process = size(sim, "--no-transcribe", *flags, start=True)
    sim.reached("long")
    process.send_signal(signal.SIGINT if code else signal.SIGCONT)
    result = sim.finish(process)
    capacity = result.json["capacity"]
    assert (result.code, capacity["text_characters"], capacity["finished"]) == (code, 50, False)
    assert (capacity["at_least"], capacity["gave_way"]) == (["text_characters", "listeners"], [])
    assert (list(capacity["edges"]), "nothing gave way" in result.stderr) == (["unpunctuated"], False)
    assert any(entry.startswith("listeners: ") for entry in result.json["promotion"]["not_judged"])
    assert (sim.survivors(), sim.cli("verify", "latest").code) == ([], 0)


def test_a_server_that_never_starts_ends_the_search(sim):
    sim.script("startup", step("exit", code=1))
    result = size(sim, "--no-transcribe")
    assert (result.code, result.json["capacity"]["text_characters"]) == (4, None)


def test_a_running_server_is_sized_up_to_its_first_breach_and_left_alone(sim):
    breach = [step("allocate", mib=200), step("hang")]
    sim.script("every", step("when_longer", characters=500, steps=breach), SPEAK)
    process, port = sim.start_outside_server()
    server = {"command": None, "url": f"http://127.0.0.1:{port}"}
    arm = sim.arm(cases=None, service=BATCH, server=server, gates={"max_server_memory": "145MiB"})
    result = sim.cli("size", arm, "--json", "--settle", 0, "--no-transcribe")
    capacity = result.json["capacity"]

    assert (result.code, process.poll(), capacity["launches"], capacity["finished"]) == (0, None, 1, False), result
    assert capacity["summary"].startswith("correct up to 459 characters and at least 1 listener; needs at most")
    assert [(probe["characters"], probe["kind"]) for probe in capacity["gave_way"]] == [(528, "gate")]
    assert "cannot start the server again" in result.stderr
    assert sim.cli("verify", "latest").code == 0
