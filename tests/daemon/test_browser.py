"""The web page and the report in headless Chromium."""

from playwright.sync_api import expect
from simulator.daemon import start_daemon
from simulator.driver import step, wait_until
from simulator.hostile import MARKUP, hostile_run


def offer_arm(sim, **arm):
    """Puts an arm where the daemon finds it by name."""
    (arms := sim.folder / "configs" / "arms").mkdir(parents=True)
    sim.arm("mine", **arm).rename(arms / "mine.toml")
    (sim.folder / "corpus.jsonl").rename(arms / "corpus.jsonl")
    return arms


def test_a_run_is_submitted_watched_and_seen_to_stop(sim, page):
    offer_arm(sim, cases=5)
    sim.script(1, step("answer", seconds=5))
    sim.script(2, step("wait_for", name="second"))
    sim.script(3, step("wait_for", name="third"), step("host", grow_swap_mib=700), step("hang"))
    page.goto(start_daemon(sim, "--http", "127.0.0.1:0").web_url)
    assert "token" not in page.url
    page.select_option("#arm", "mine")
    page.get_by_role("button", name="Add to the queue").click()
    page.locator("#queue").get_by_role("link", name="mine").click()

    expect(page.locator("#verdict")).to_contain_text("Speaking case-2")
    swap = page.locator("[data-gate=max_swap_growth]")
    expect(swap.locator(".limit")).to_have_text("limit 512 MiB")
    expect(page.locator(".breach")).to_have_count(0)
    player = page.locator("#case-request-0002 audio").element_handle()
    player.evaluate("audio => { audio.loop = true; return audio.play() }")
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


def test_the_queue_is_steered_from_the_page_which_says_when_it_is_not_live(sim, page):
    arms = offer_arm(sim)
    (arms / "broken.toml").write_text("[servre]\n")
    daemon = start_daemon(sim, "--http", "127.0.0.1:0")
    page.goto(daemon.web_url)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#queue h2")).to_contain_text("paused")
    page.select_option("#arm", "broken")
    page.get_by_role("button", name="Add to the queue").click()
    expect(page.get_by_role("alert")).to_contain_text("servre")
    page.select_option("#arm", "mine")
    page.get_by_role("button", name="Add to the queue").click()
    page.get_by_role("button", name="Cancel job-1").click()
    expect(page.locator("[data-id=job-1] .badge")).to_have_text("cancelled")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#queue h2")).not_to_contain_text("paused")
    assert (daemon.status()["paused"], sim.requests) == (False, [])
    daemon.kill()
    expect(page.locator("#connection")).to_contain_text("Not live")


def test_hostile_text_is_shown_as_text_and_fits_a_phone_in_light_and_dark(sim, page):
    folder = hostile_run(sim)
    sim.cli("report", "latest", "--output", "report.html")
    page.goto(start_daemon(sim, "--http", "127.0.0.1:0").web_url)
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
