"""The listening page in a headless browser, at a desk and on a phone. The answers are scripted: nobody listened."""

import json
import signal

import pytest
from playwright.sync_api import expect
from simulator.browsers import GREEN
from simulator.driver import PATIENCE_S, free_port, wait_until
from simulator.hostile import MARKUP
from simulator.listeners import (
    CASES,
    NEGATION,
    NUMBER,
    Listen,
    add,
    assessment_of,
    blind_test_of,
    counts,
    evidence_of,
    flag,
    other_side,
    run_arm,
    side_of_arm,
    transcripts,
)

from campaign.evidence.listeners import read_roster
from campaign.speech.findings import Finding

NOTE_PLAYS = """window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (...times) {
  played.push(this.buffer.getChannelData(0).slice(-1000).some((sample) => Math.abs(sample) > 0.01));
  window.stretches = [...(window.stretches ?? []), [times[1], times[1] + times[2]].map((time) => +time.toFixed(2))];
  start.apply(this, times);
};"""
# The height, from 0 at the foot of the picture to 1 at its top, of the spectrogram's brightest point in one column.
BRIGHTEST = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(100, 0, 1, canvas.height);
  const reds = data.filter((_, index) => index % 4 === 0);
  return 1 - reds.indexOf(Math.max(...reds)) / canvas.height;
}"""
COUNT_REQUESTS = """window.unanswered = 0;
const plainFetch = fetch;
window.fetch = (...request) => {
  unanswered += 1;
  const answer = plainFetch(...request);
  answer.then((response) => response.clone().blob()).catch(() => {}).then(() => (unanswered -= 1));
  return answer;
};"""
# In one step, as the page may replace the button at any moment.
SHOW_BOX = """(button) => {
  button.scrollIntoView({ block: "nearest" });
  return button.isConnected && button.getBoundingClientRect().toJSON();
}"""


@pytest.fixture
def phone(browser, page):
    """A second browser, which shares no cookie or storage with `page`."""
    context = browser.new_context(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    context.set_default_timeout(PATIENCE_S * 1000 / 2)
    faults = []
    context.on("weberror", lambda fault: faults.append(fault.error))
    for each in (page, context):
        each.add_init_script(NOTE_PLAYS)
    yield context.new_page()
    assert faults == []


def enter(page, name, url=None):
    if url:
        page.goto(url)
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def see(page, title):
    expect(page.locator("h1")).to_have_text(title)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def arrive_at(page, title):
    see(page, title)
    expect(page.locator("[data-play]").first).to_be_enabled()


def side_heard(page, number):
    """The arm's, by what reaches the loudspeaker: only the control's clip sounds to its end."""
    arrive_at(page, f"Pair {number} of {CASES}")
    page.keyboard.type("ab")
    return {(False, True): "a", (True, False): "b"}[tuple(page.evaluate("played.splice(0)"))]


def answer(page, number, prefer="arm"):
    arm = side_heard(page, number)
    page.keyboard.press({"a": "1", "tie": "2", "b": "3"}[{"arm": arm, "control": other_side(arm)}.get(prefer, "tie")])


def finish_pairs(page, first=1):
    for number in range(first, CASES + 1):
        answer(page, number)
    button(page, "Continue").click()
    see(page, "Hand in your votes?")
    button(page, "Hand in my votes").click()


def judge(page, title, verdict):
    arrive_at(page, title)
    button(page, "Play").click()
    with page.expect_response("**/clip?*"):
        button(page, verdict).click()


def sign(page):
    button(page, "Review and sign").click()
    see(page, "Sign your verdicts?")
    button(page, "Sign my verdicts").click()


def double_tap(page, name):
    """The page's clock stands still meanwhile, so the taps are close together however slow this machine is."""
    expect(button(page, name)).to_be_enabled()
    box = wait_until(lambda: button(page, name).evaluate(SHOW_BOX), "the button to be drawn")
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    for _ in range(2):
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(150)
    wait_until(lambda: page.evaluate("unanswered === 0"), "the page's requests to be answered")
    page.evaluate("delete performance.now")


def test_two_listeners_hold_a_test_at_once_through_a_reload_and_a_kill(sim, run, page, phone):
    listen = Listen(sim, run, "--listener", "Ann", "--listener", "Bo")
    enter(page, "ANN", listen.url)
    arrive_at(page, "Pair 1 of 6")
    expect(page.locator("canvas")).to_have_count(0)  # a picture could tell the sides
    page.keyboard.type("1a1")  # neither clip heard, and then only one
    expect(page.get_by_role("status")).to_have_text("Play both before you answer.")
    assert ("token" in page.url, listen.screen("Ann")["pairs"][0]["answer"]) == (False, None)
    enter(phone, "Boo", listen.url)
    see(phone, "Boo is not on the list")
    button(phone, "I am Bo").click()

    page.reload()
    answer(page, 1, "control")
    answer(phone, 1)
    arrive_at(page, "Pair 2 of 6")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("[data-answer][aria-pressed=true]")).to_have_count(1)
    answer(page, 1)
    answer(page, 2, "tie")
    arrive_at(page, "Pair 3 of 6")
    arrive_at(phone, "Pair 2 of 6")
    assert listen.screen("Ann")["pairs"][0]["answer"] == side_of_arm(*(each.content for each in listen.pair("Ann", 0)))
    listen.end(signal.SIGKILL)
    answer(page, 3, "control")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")

    listen = Listen(sim, run)
    for each, name in ((page, "Ann"), (phone, "Bo")):
        each.goto(listen.url)
        button(each, name).click()
    finish_pairs(page, first=3)
    see(page, "Your answers are in")
    expect(page.locator("li")).to_have_text(["Ann: 6 of 6, handed in", "Bo: 1 of 6"])
    finish_pairs(phone, first=2)

    for each in (page, phone):
        expect(each.locator("main")).to_contain_text("by 5 cases to 0 with 1 tied (2 listeners)")
    result = listen.end()
    assert (result.code, result.json) == (0, assessment_of(run))


@pytest.mark.parametrize("names", [["--listener", "A", "--listener", "B"], []], ids=["named", "unnamed"])
def test_a_listener_at_the_first_flag_can_report_a_defect_after_another_has_signed(sim, run, page, phone, names):
    flag(run, case2=[NEGATION], case3=[NUMBER])
    listen = Listen(sim, run, "--flags-only", *names)
    enter(phone, "B", listen.url)
    arrive_at(phone, "Flag 1 of 2")
    enter(page, "A", listen.url)
    for number in (1, 2):
        judge(page, f"Flag {number} of 2", "I hear no defect")
    sign(page)
    expect(page.locator("main")).to_contain_text("Still waiting for B.")
    expect(page.locator("main code", has_text="--excuse B")).to_have_count(1 if names else 0)

    judge(phone, "Flag 1 of 2", "I hear a defect")
    judge(phone, "Flag 2 of 2", "I hear no defect")
    sign(phone)
    for each in (page, phone):
        see(each, "rejected")
    assert listen.end().code == 0


def test_a_defect_can_be_reported_in_a_blind_pair_and_on_an_unflagged_clip_after_signing(sim, run, page, phone):
    flag(run)
    listen = Listen(sim, run)
    enter(phone, "Ann", listen.url)
    arm = side_heard(phone, 1)
    button(phone, f"Defect in {arm.upper()}").dblclick()
    expect(phone.locator("[data-defect][aria-pressed=true]")).to_have_count(1)
    finish_pairs(phone)
    see(phone, "Sign your verdicts?")
    assert assessment_of(run)["promotion"]["status"] == "pending"
    phone.locator("[data-open]").click()
    button(phone, "Nothing to report").click()
    button(phone, "Done").click()
    see(phone, "promotable")
    assert listen.end().code == 0

    listen = Listen(sim, run, "--all-clips")
    enter(page, "ann", listen.url)
    see(page, "promotable")
    expect(page.locator("dl")).to_contain_text("Not judged")
    expect(page.locator("dl")).to_contain_text("the arm sets no [playout] limits")
    page.route("**/screen?*", lambda route: route.abort())
    expect(page.locator("#connection")).to_be_visible()
    expect(page.locator("h1")).not_to_have_css("color", GREEN)
    page.unroute("**/screen?*")
    expect(page.locator("h1")).to_have_css("color", GREEN)
    button(page, "Hear any clip").click()
    page.get_by_label("Go to a clip").select_option("4")
    judge(page, "Clip 5 of 6", "I hear a defect")
    sign(page)
    see(page, "rejected")
    assert listen.end().json["independent_quality"]["confirmed_acoustic_quality_claims"] == [
        "case-5: heard_by_listener"
    ]


def test_each_side_of_a_pair_plays_to_its_end(sim, run, each_page):
    each_page.add_init_script(NOTE_PLAYS)
    listen = Listen(sim, run)
    enter(each_page, "Ann", listen.url)
    assert side_heard(each_page, 1) == side_of_arm(*(each.content for each in listen.pair("Ann", 0)))
    expect(each_page.locator("[data-play][aria-pressed=true]")).to_have_count(0)
    listen.end(signal.SIGINT)


def test_flagged_moments_are_marked_and_play_from_just_before(sim, each_page, monkeypatch):
    phone = each_page
    phone.set_viewport_size({"width": 360, "height": 640})
    phone.add_init_script(NOTE_PLAYS)
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    cases = [{"id": f"case-{number}", "text": f"Text {number}. {'It takes a while. ' * 8}"} for number in (1, 2, 3)]
    (sim.folder / "long.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    run = run_arm(sim, "long", answer={"seconds": 10}, corpus="long.jsonl")
    pop, hiss, more, whole = (
        Finding(kind="noise", message="it is heard", start_s=start_s, end_s=end_s)
        for start_s, end_s in ((0.5, 0.5), (7, 8), (8.5, 12), (0, 10))
    )
    flag(run, case1=[hiss, pop, more], case2=[hiss, whole], case3=[NEGATION])
    listen = Listen(sim, run)
    enter(phone, "Ann", listen.url)
    arrive_at(phone, "Flag 1 of 3")

    def played_by(press):
        press()
        return phone.evaluate("stretches.splice(0)")

    picture = phone.locator("canvas").bounding_box()
    marks = [mark.bounding_box() for mark in phone.locator(".mark").all()]
    middles = [10 * (mark["x"] + mark["width"] / 2 - picture["x"]) / picture["width"] for mark in marks]
    assert middles == pytest.approx([7.5, 0.5, 9.25], abs=0.05)
    assert 0.05 < phone.locator("canvas").evaluate(BRIGHTEST) < 0.15  # the simulator's one low tone
    assert played_by(lambda: phone.keyboard.press("p")) == [[0, 1.1], [6.2, 10]]
    assert played_by(button(phone, "Play 7.0\u20138.0 s").click) == [[6.2, 8.6]]
    assert played_by(lambda: phone.keyboard.press("w")) == [[0, 10]]
    assert played_by(phone.locator("canvas").click) == [[pytest.approx(5, abs=0.05), 10]]

    for number, marked in ((2, 1), (3, 0)):  # a reason about the whole clip; one from before reasons had times
        phone.keyboard.press("1")
        arrive_at(phone, f"Flag {number} of 3")
        expect(phone.locator(".mark")).to_have_count(marked)
        assert played_by(lambda: phone.keyboard.press("p")) == [[0, 10]]
    listen.end(signal.SIGINT)


def test_a_fault_of_the_whole_run_is_settled_by_its_samples(sim, run, page):
    hum = Finding(kind="mains_hum", message="it is heard", start_s=0.05, end_s=0.1)
    flag(run, case1=[NEGATION], **{f"case{number}": [hum] for number in range(2, CASES + 1)})
    listen = Listen(sim, run, "--flags-only")
    enter(page, "Ann", listen.url)
    for number in (1, 2, 3):
        arrive_at(page, f"Flag {number} of 4")
        words = f"5 clips have this: mains hum. Hear 3 to settle them all. This is number {number}."
        expect(page.locator(".run-flag")).to_have_text(words)
        page.keyboard.type("p1")
    judge(page, "Flag 4 of 4", "I hear no defect")
    expect(page.locator(".run-flag")).to_have_count(0)
    sign(page)
    assert [each["status"] for each in listen.end().json["independent_quality"]["run_flags"]] == ["cleared"]


def test_a_tab_from_before_a_restart_is_refused_and_reloads(sim, run, page, phone):
    port = free_port()
    listen = Listen(sim, run, "--http", port)
    enter(phone, "Ann", listen.url)
    answer(phone, 1)
    side_heard(phone, 2)
    phone.route("**/heartbeat?*", lambda route: route.fulfill(json={}))  # or the tab would notice before the vote
    listen.end(signal.SIGINT)
    listen = Listen(sim, run, "--http", port, "--restart")
    phone.context.new_page().goto(listen.url)  # which gives the old tab the new token

    with phone.expect_event("load"):
        button(phone, "A is better").click()
    expect(phone.get_by_role("alert")).to_contain_text("its answer was not saved")
    assert [pair["answer"] for pair in listen.screen("Ann")["pairs"]] == [None] * CASES
    finish_pairs(phone)
    assert (listen.end().code, counts(run), blind_test_of(run)["abandoned_tests"]) == (0, [CASES, 0, 0], 1)


def test_neither_a_double_tap_nor_a_stray_key_signs(sim, run, phone):
    flag(run, case2=[NEGATION])
    listen = Listen(sim, run, "--flags-only")
    phone.add_init_script(COUNT_REQUESTS)
    enter(phone, "Ann", listen.url)
    arrive_at(phone, "Flag 1 of 1")
    button(phone, "Play").tap()
    double_tap(phone, "I hear no defect")
    expect(button(phone, "Review and sign")).to_be_visible()
    phone.keyboard.press("Space")
    phone.wait_for_load_state("networkidle")
    see(phone, "Flag 1 of 1")
    double_tap(phone, "Review and sign")
    expect(button(phone, "Sign my verdicts")).to_be_enabled()
    for key in ("Space", "Enter"):
        phone.keyboard.press(key)
    expect(phone.locator("main")).to_contain_text("1 cleared, 0 defects.")

    stopped = listen.end(signal.SIGINT)
    assert (stopped.code, stopped.json["independent_quality"]["flagged_cases"][0]["reviews"]) == (5, [])


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_listener_on_a_shared_browser_stays_blind_or_the_assessment_says_not(sim, run, phone, goes_on):
    flag(run, case2=[NEGATION])
    listen = Listen(sim, run, "--listener", "A", "--listener", "B")
    enter(phone, "A", listen.url)
    finish_pairs(phone)
    arrive_at(phone, "Flag 1 of 1")
    enter(other_tab := phone.context.new_page(), "A", listen.url)
    arrive_at(other_tab, "Flag 1 of 1")
    button(phone, "change listener").click()
    button(phone, "B").click()
    answer(phone, 1)
    arrive_at(phone, "Pair 2 of 6")
    see(other_tab, "These clips are not blind")
    labelled = []
    phone.on("request", lambda request: "clip.wav" in request.url and labelled.append(request))
    phone.go_back()
    phone.go_forward()
    arrive_at(phone, "Pair 2 of 6")

    button(phone, "change listener").click()
    button(phone, "A").click()
    see(phone, "These clips are not blind")
    assert labelled == []
    if goes_on:
        button(phone, "Go on anyway").click()
        arrive_at(phone, "Flag 1 of 1")
    listen.vote("B", range(1, CASES))
    caveats = " ".join(listen.end(signal.SIGINT).json["promotion"]["caveats"])
    assert ("1 listener(s) were not blind" in caveats) is goes_on


def test_notes_are_kept_on_next_on_closing_the_tab_and_while_the_server_is_away(sim, run, phone):
    flag(run, case2=[NEGATION], case3=[NUMBER], case4=[NUMBER])
    port = free_port()
    listen = Listen(sim, run, "--flags-only", "--http", port)
    enter(phone, "Ann", listen.url)
    phone.get_by_label("Note").fill("first")
    button(phone, "Next").click()
    expect(phone.get_by_label("Note")).to_have_value("")
    phone.get_by_label("Note").fill("second")
    phone.close(run_before_unload=True)
    tab = phone.context.new_page()
    wait_until(lambda: listen.screen("Ann")["clips"][2]["note"], "the note")

    enter(tab, "Ann", listen.url)
    expect(tab.get_by_label("Note")).to_have_value("first")
    for _ in range(2):
        button(tab, "Next").click()
    listen.end(signal.SIGKILL)
    tab.get_by_label("Note").fill("third")
    tab.goto("about:blank")
    listen = Listen(sim, run, "--flags-only", "--http", port)
    with tab.expect_response("**/note?*"):
        tab.goto(listen.url)
    listen.end(signal.SIGINT)
    notes = {case_id: text for (_, case_id), text in read_roster(run).notes.items()}
    assert notes == {"case-2": "first", "case-3": "second", "case-4": "third"}


def test_a_note_that_is_begun_while_a_verdict_is_on_its_way_stays_with_its_clip(sim, run, phone):
    flag(run, case2=[NEGATION], case3=[NUMBER])
    listen, held = Listen(sim, run, "--flags-only"), []
    phone.route("**/clip?*", lambda route: held.append(route))
    enter(phone, "Ann", listen.url)
    button(phone, "Play").click()
    button(phone, "I hear a defect").click()
    wait_until(lambda: phone.title() and held, "the verdict's request")
    without_the_note = held[0].fetch()
    with phone.expect_response("**/note?*"):
        phone.get_by_label("Note").fill("a ")
    wait_until(lambda: phone.evaluate("Object.keys(localStorage).join()") == "campaign pass", "the note to be taken")
    held[0].fulfill(response=without_the_note)
    expect(button(phone, "I hear a defect")).to_have_attribute("aria-pressed", "true")
    phone.keyboard.type("pop")
    see(phone, "Flag 1 of 2")
    expect(phone.get_by_label("Note")).to_have_value("a pop")


def test_audio_that_fails_is_asked_for_again(sim, run, phone):
    listen = Listen(sim, run)
    phone.route("**/0/a.wav?*", lambda route: route.abort(), times=1)
    enter(phone, "Ann", listen.url)
    arrive_at(phone, "Pair 1 of 6")
    expect(phone.get_by_role("alert")).to_be_hidden()

    phone.route("**/1/b.wav?*", lambda route: route.fulfill(status=502))
    answer(phone, 1)
    expect(phone.get_by_role("status")).to_have_text("The audio did not load.")
    phone.unroute("**/1/b.wav?*")
    button(phone, "Try again").click()
    arrive_at(phone, "Pair 2 of 6")
    expect(phone.get_by_role("alert")).to_be_hidden()


def test_hostile_text_stays_text(sim, phone, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    cases = [{"id": "a/../b?&#", "text": "Do not."}, {"id": MARKUP, "text": f"{MARKUP} {'w' * 100}"}]
    (sim.folder / "odd.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    run = run_arm(sim, "odd", corpus="odd.jsonl")
    findings = {cases[0]["id"]: [NEGATION], MARKUP: [Finding(kind="number", message=MARKUP)]}
    add(run, transcripts(evidence_of(run), findings=findings))
    listen = Listen(sim, run)
    enter(phone, MARKUP[:60], listen.url)

    arrive_at(phone, "Flag 1 of 2")
    expect(phone.locator("del, ins")).to_have_text(["2", "3"])
    phone.keyboard.type("p1")
    judge(phone, "Flag 2 of 2", "I hear a defect")
    expect(phone.locator(".script")).to_contain_text(MARKUP)
    phone.get_by_label("Note").press_sequentially("p1 <b>")  # no shortcuts in here
    button(phone, "Review and sign").click()
    see(phone, "Sign your verdicts?")
    expect(phone.locator(".verdicts")).to_contain_text("p1 <b>")
    expect(phone.locator("body img, body script, body b")).to_have_count(0)
    button(phone, "Sign my verdicts").click()

    see(phone, "rejected")
    expect(phone.locator("main")).to_contain_text(f"confirmed a defect in {MARKUP}")
    flagged = listen.end().json["independent_quality"]["flagged_cases"]
    assert [case["status"] for case in flagged] == ["cleared", "confirmed"]
    assert read_roster(run).notes == {("listener 1", MARKUP): "p1 <b>"}


def test_two_runs_are_compared_on_the_page_with_no_name_asked(sim, runs, phone):
    listen = Listen(sim, runs[0], "--control", runs[1])
    phone.goto(listen.url)
    expect(phone.locator("main")).to_contain_text("the sides change at random")
    finish_pairs(phone)
    see(phone, "What you preferred")
    expect(phone.locator("dd").first).to_have_text(runs[0].name)
    assert listen.end().code == 0
