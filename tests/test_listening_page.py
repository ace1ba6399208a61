"""The listening page in headless Chromium. The votes are scripted: nobody listened."""

import json
import signal

import pytest
from playwright.sync_api import expect
from simulator.hostile import MARKUP
from simulator.listeners import (
    CASES,
    NEGATION,
    Listen,
    add,
    arm_and_control,
    assessment_of,
    copy_machine,
    evidence_of,
    other_side,
    run_arm,
    side_of_arm,
    transcripts,
)
from test_browser import page  # noqa: F401

from campaign.speech.findings import Finding

# ruff: noqa: F811

NOTE_PLAYS = """window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (...times) {
  played.push(this.buffer.getChannelData(0).slice(-1000).some((sample) => Math.abs(sample) > 0.01));
  start.apply(this, times);
};"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return arm_and_control(tmp_path_factory.mktemp("machine"))


@pytest.fixture
def run(machine, sim, monkeypatch):
    return copy_machine(machine, sim, monkeypatch)[0]


def enter(page, name):
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def arrive_at(page, title):
    expect(page.locator("h1")).to_have_text(title)
    expect(page.locator("[data-play]").first).to_be_enabled()


def answer(page, number, prefer):
    """By what reaches the loudspeaker: only the control's clip sounds to its end."""
    arrive_at(page, f"Pair {number} of {CASES}")
    page.keyboard.type("ab")
    arm = {(False, True): "a", (True, False): "b"}[tuple(page.evaluate("played.splice(0)"))]
    page.keyboard.press({"a": "1", "tie": "2", "b": "3"}[{"arm": arm, "control": other_side(arm)}.get(prefer, "tie")])


def test_two_listeners_hold_a_test_by_keyboard_through_a_reload_and_a_restart(sim, run, page):
    page.add_init_script(NOTE_PLAYS)
    listen = Listen(sim, run, "--listener", "Bo")
    page.goto(listen.url)
    enter(page, "Ann")
    arrive_at(page, "Pair 1 of 6")
    page.keyboard.type("1a1")  # neither clip heard, and then only one
    expect(page.get_by_role("status")).to_have_text("Play both before you answer.")
    assert ("token" in page.url, listen.screen("Ann")["items"][0]["answer"]) == (False, None)

    page.reload()
    answer(page, 1, "control")
    arrive_at(page, "Pair 2 of 6")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("[data-answer][aria-pressed=true]")).to_have_count(1)
    answer(page, 1, "arm")
    answer(page, 2, "tie")
    arrive_at(page, "Pair 3 of 6")
    assert listen.screen("Ann")["items"][0]["answer"] == side_of_arm(*(each.content for each in listen.pair("Ann", 0)))
    listen.end(signal.SIGKILL)
    answer(page, 3, "control")
    expect(page.get_by_role("alert")).to_contain_text("has stopped")

    listen = Listen(sim, run)
    page.goto(listen.url)
    page.get_by_role("button", name="Ann").click()
    for number in range(3, CASES + 1):
        answer(page, number, "arm")
    expect(page.locator("h1")).to_have_text("Your answers are in")
    expect(page.locator("li")).to_have_text(["Ann: 6 of 6", "Bo: 0 of 6"])
    page.get_by_role("link", name="change listener").click()
    enter(page, "BO")
    for number in range(1, CASES + 1):
        answer(page, number, "arm")

    expect(page.locator("main")).to_contain_text("by 5 cases to 0 with 1 tied (2 listeners)")
    result = listen.end()
    assert (result.code, result.json) == (0, assessment_of(run))


def test_flags_are_reviewed_on_a_phone_and_hostile_text_stays_text(sim, page, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    cases = [{"id": "a/../b?&#", "text": "Do not."}, {"id": MARKUP, "text": f"{MARKUP} {'w' * 100}"}]
    (sim.folder / "odd.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    run = run_arm(sim, "odd", corpus="odd.jsonl")
    findings = {cases[0]["id"]: [NEGATION], MARKUP: [Finding(kind="number", message=MARKUP)]}
    add(run, transcripts(evidence_of(run), findings=findings))
    listen = Listen(sim, run)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(listen.url)
    enter(page, MARKUP[:60])

    arrive_at(page, "Flag 1 of 2")
    expect(page.locator("del, ins")).to_have_text(["2", "3"])
    page.keyboard.type("p1")
    arrive_at(page, "Flag 2 of 2")
    expect(page.locator(".script")).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="Play").click()
    page.get_by_role("button", name="I hear a defect").click()
    expect(sign := page.get_by_role("button", name="Sign my verdicts")).to_be_focused()
    expect(sign).to_be_in_viewport()
    page.get_by_label("Note").press_sequentially("p1 <b>")  # no shortcuts in here
    expect(page.locator("body img, body script, body b")).to_have_count(0)
    sign.click()

    expect(page.locator("h1")).to_have_text("rejected")
    expect(page.locator("main")).to_contain_text(f"confirmed a defect in {MARKUP}")
    flagged = listen.end().json["independent_quality"]["flagged_cases"]
    assert [(case["status"], case["reviews"][0]["note"]) for case in flagged] == [
        ("cleared", None),
        ("confirmed", "p1 <b>"),
    ]
