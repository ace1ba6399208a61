"""The web page and the report in a headless browser."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import urlsplit

from playwright.sync_api import expect
from simulator.browsers import GREEN
from simulator.daemon import offer_arms, start_daemon
from simulator.driver import free_port, step, wait_until
from simulator.hostile import MARKUP, hostile_run
from simulator.listeners import ANY_HOST_GATES, CASES, NEGATION, flag, run_arm


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def pause(page):
    """As a person does between two presses at one place, which would otherwise be a double click."""
    page.wait_for_timeout(900)


def test_a_run_is_submitted_watched_and_seen_to_stop(sim, page):
    offer_arms(sim, "mine", cases=5)
    sim.script(1, step("answer", seconds=5))
    sim.script(2, step("wait_for", name="second"))
    sim.script(3, step("wait_for", name="third"), step("host", grow_swap_mib=700), step("hang"))
    page.goto(start_daemon(sim, "--http", "127.0.0.1:0").web_url)
    page.get_by_role("button", name="Add to the queue").click()
    assert urlsplit(page.url)[2:] == ("/", "", "")
    page.locator("#queue").get_by_role("link", name="mine").click()

    expect(page.locator("#verdict")).to_contain_text("Speaking case-2")
    swap = page.locator("[data-gate=max_swap_growth]")
    expect(swap.locator(".limit")).to_have_text("limit 512 MiB")
    expect(page.locator(".breach")).to_have_count(0)
    player = page.locator("#case-request-0002 audio").element_handle()
    player.evaluate("audio => { audio.loop = true; audio.play() }")
    wait_until(lambda: player.evaluate("audio => audio.currentTime > 0"), "the audio to play")

    (sim.stage / "second").touch()
    expect(page.locator("#cases tr")).to_have_count(3)
    (sim.stage / "third").touch()
    expect(page.locator("h1")).to_have_text("Rejected: stopped at a memory limit")
    expect(page.locator("#verdict")).to_contain_text("above the limit of 512 MiB, during case-3")
    expect(swap.locator(".breach circle")).to_be_visible()
    assert {"case-2", "case-3"} <= set(swap.locator(".cases title").all_text_contents())
    expect(page.locator("#cases .badge")).to_have_text(["ok", "ok", "ok", "aborted"])
    assert player.evaluate("audio => [audio.isConnected, audio.paused, audio.duration]") == [True, False, 5]

    page.get_by_role("button", name="Verify").click()
    expect(page.locator("#checks .badge").first).to_have_text("verified")
    with page.expect_download() as download:
        page.get_by_role("link", name="Bundle").click()
    download.value.save_as(sim.folder / "got.zip")
    assert sim.cli("verify", "got.zip").code == 0
    page.get_by_role("link", name="campaign").click()
    expect(page.locator("#runs")).to_contain_text("incomplete-resource")


def test_a_clip_plays_after_a_reload_and_no_other_port_is_sent_anything_that_opens_the_page(sim, each_page):
    page, received = each_page, []
    sim.script(1, step("answer", seconds=5))
    assert sim.run(cases=1).code == 0
    page.goto(start_daemon(sim, "--http", "127.0.0.1:0").web_url)
    page.get_by_role("link", name="arm", exact=True).click()
    expect(page.locator("#cases tr")).to_have_count(2)
    page.reload()
    player = page.locator("#case-request-0002 audio")
    player.evaluate("audio => { audio.play() }")  # its promise has no time limit, and without a speaker never settles
    wait_until(lambda: player.evaluate("audio => audio.currentTime > 0.2"), "the audio to play", pause_s=0.2)
    assert player.evaluate("audio => [audio.duration, audio.error]") == [5, None]

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.extend(name.lower() for name in self.headers)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{neighbour.server_port}/")
        neighbour.shutdown()
    assert {"host", "cookie", "authorization"} & set(received) == {"host"}
    assert page.evaluate("localStorage.length") == 0


def test_each_press_is_one_action_that_can_be_undone_and_keeps_the_focus(sim, page):
    arms = offer_arms(sim, "mine", "other", description="my own voice")
    (arms / "broken.toml").write_text("[servre]\n")
    daemon = start_daemon(sim, "--http", "127.0.0.1:0")
    page.goto(daemon.web_url)
    expect(page.get_by_role("checkbox", checked=True)).to_have_accessible_name("mine my own voice")
    expect(page.locator(".others p", has_text="broken")).to_contain_text("servre")

    def queue_is(*numbers):
        expect(page.locator("#waiting .tight.quiet")).to_have_text([f"job-{number}" for number in numbers])
        pause(page)
        assert [job["id"] for job in daemon.status()["queued"]] == [f"job-{number}" for number in numbers]

    button(page, "Pause").press("Enter")
    expect(button(page, "Resume")).to_be_focused()
    button(page, "Add to the queue").dblclick(delay=150)
    queue_is(1)
    page.get_by_role("checkbox", name="other").check()
    button(page, "Add to the queue").press("Enter")
    queue_is(1, 2, 3)
    expect(button(page, "Add to the queue")).to_be_focused()

    box = button(page, "Cancel job-1").bounding_box()
    page.evaluate("Object.defineProperty(Event.prototype, 'timeStamp', { value: 0, configurable: true })")
    for _ in range(2):  # two taps at one instant of the page's clock, the second on the row that has moved up
        page.mouse.click(box["x"] + 9, box["y"] + 9)
        queue_is(2, 3)
    button(page, "Undo").click()
    queue_is(1, 2, 3)
    button(page, "Cancel job-2").press("Enter")
    queue_is(1, 3)
    expect(page.locator("#done")).to_be_focused()
    assert sim.requests == []


def test_a_page_is_never_out_of_date_without_saying_so(sim, page):
    run = run_arm(sim, "arm", promotion={"name": "small", "min_cases": CASES})
    address = ("--http", free_port())
    daemon = start_daemon(sim, *address)
    page.goto(daemon.web_url.replace("/?", f"/runs/{run.name}?"))
    expect(page.locator("h1")).to_contain_text("Pending")
    button(page, "Verify").press("Enter")
    expect(page.locator("#checks .badge").first).to_have_text("verified")
    expect(button(page, "Verify")).to_be_focused()
    with mock.patch.dict(os.environ, CAMPAIGN_HOME=str(sim.home)):
        flag(run)
    expect(page.locator("#checks")).to_contain_text("has changed since it was verified")
    button(page, "Verify").click()
    expect(page.locator("h1")).to_contain_text("Promotable")
    expect(page.locator("h1")).to_have_css("color", GREEN)

    daemon.kill()
    expect(page.locator("#connection")).to_contain_text("may be out of date")
    expect(page.locator("h1")).not_to_have_css("color", GREEN)
    (run / "server.log").write_text("changed")
    button(page, "Verify").click()
    expect(page.get_by_role("alert")).to_have_text("The daemon does not answer.")
    expect(page.locator("#checks")).to_have_text("Not verified.")
    start_daemon(sim, *address)
    expect(page.locator(".notices p:visible")).to_have_count(0)
    button(page, "Verify").click()
    expect(page.locator("#verdict")).to_contain_text("does not verify")
    expect(page.locator("h1")).not_to_have_css("color", GREEN)


def test_arms_are_qualified_across_a_restart_and_a_review_of_flags_changes_the_answer(sim, page):
    del sim.env["CAMPAIGN_HOST_PROBE"]  # a stand-in blocks promotion
    policy = {"name": "small", "min_cases": 3, "max_error_percent": "off"}
    offer_arms(sim, "one", gates=ANY_HOST_GATES, promotion=policy)
    offer_arms(sim, "two", server={"command": ["false"]}, gates=ANY_HOST_GATES, promotion=policy)
    sim.script(2, step("wait_for", name="go"))
    address = ("--http", free_port())
    daemon = start_daemon(sim, *address)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(daemon.web_url)
    page.get_by_role("checkbox", name="two").check()
    button(page, "Qualify").click()
    expect(page.locator("#jobs")).to_contain_text("1 of 3 cases")
    daemon.kill()
    start_daemon(sim, *address)
    (sim.stage / "go").touch()
    expect(page.locator("h1")).to_have_text("Use one")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    with mock.patch.dict(os.environ, CAMPAIGN_HOME=str(sim.home)):
        flag(next(sim.runs.glob("*-one-*")), case2=[NEGATION])
    page.get_by_role("link", name="Review 1 flag of one").click()
    page.get_by_label("Your name").fill("Ann")
    for name in ("Start", "Play", "I hear a defect", "Review and sign", "Sign my verdicts"):
        button(page, name).click()
    expect(page.locator("h1")).to_have_text("rejected")
    page.get_by_role("link", name="Back to the run").click()
    page.get_by_role("link", name="campaign").click()
    for name in ("one", "two"):
        page.get_by_role("checkbox", name=re.compile(f"Compare .*-{name}-")).check()
    button(page, "Compare those ticked").click()
    expect(page.locator("h1")).to_have_text("No arm qualifies")
    with page.expect_download() as download:
        page.get_by_role("link", name="Report").click()
    assert "No arm qualifies" in download.value.path().read_text()


def test_hostile_text_is_shown_as_text_and_fits_a_phone_in_light_and_dark(sim, page):
    folder = hostile_run(sim)
    sim.cli("report", "latest", "--output", "report.html")
    page.goto(start_daemon(sim, "--http", "127.0.0.1:0").web_url)
    expect(page.locator("#runs")).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    for address in (f"{page.url}runs/{folder.name}", (sim.folder / "report.html").as_uri()):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_a_cases_chunks_are_drawn_when_asked_for_and_fit_a_phone(sim, page):
    sim.script(1, step("stream", form="wav", seconds=0.3, growth_s=1))
    assert sim.run(cases=1).code == 0
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(start_daemon(sim, "--http", "127.0.0.1:0").web_url)
    page.get_by_role("link", name="arm", exact=True).click()
    row = page.locator("#case-request-0002")
    expect(row).to_contain_text("stalled")
    expect(row.locator("figure")).to_have_count(0)
    row.get_by_text("Chunks").click()
    expect(row.locator("rect.stall").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
