"""The report as someone without the tool meets it: the answer, the candidates and the clips."""

import json
import re
import shutil
from unittest import mock

import pytest
from simulator import listeners
from simulator.documents import Document
from simulator.driver import Sim, wait_until

from campaign.comparison.qualification import Ruling
from campaign.comparison.recommendation import recommend
from campaign.custody.verified import read_verified
from campaign.speech.findings import Finding
from campaign.views.report import read_report, render

pytestmark = pytest.mark.long

LONG_ID = "an_id_with_no_place_to_break_" + "x" * 60
CHINESE = "TTS " + "语音合成系统需要清楚地读出每一个字，" * 22 + "完"  # noqa: RUF001
HEBREW = "שלום לכולם Piper מדבר עברית"
TEXTS = {"first": "The first text.", LONG_ID: "A text with a long id.", "chinese": CHINESE, "hebrew": HEBREW}
POLICY = {"min_cases": len(TEXTS)}
POP = Finding(kind="pop", message='a pop after "שלום Piper לכולם"', start_s=2.0, end_s=2.1)
SECRET = "sk-proj-Zq81mfLw02kdPz77aaXv"


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("decision"))
    rows = ({"id": case_id, "text": text, "category": case_id} for case_id, text in TEXTS.items())
    (sim.folder / "texts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with mock.patch.dict("os.environ", CAMPAIGN_HOME=str(sim.home)):
        yield sim
    sim.close()


def heard(sim, name, *, errors=0, findings=None, **arm):
    arm = {"corpus": "texts.jsonl", "promotion": POLICY, "request": {"body": {"model": name}}} | arm
    run = listeners.run_arm(sim, name, answer={"seconds": 3}, **arm)
    listeners.add(run, listeners.transcripts(listeners.evidence_of(run), errors=errors, findings=findings))
    return run


@pytest.fixture(scope="module")
def sound(sim):
    run = heard(sim, "sound")
    (too_short,) = listeners.assessment_of(run)["independent_quality"]["flagged_cases"]
    listeners.add(run, listeners.review("chinese", "cleared", *too_short["reasons"], listener="listener 1"))
    return run


@pytest.fixture(scope="module")
def garbled(sim):
    return heard(sim, "garbled", errors=49, findings={"hebrew": [POP], LONG_ID: [listeners.NEGATION]})


@pytest.fixture(scope="module")
def crashed(sim):
    dying = f"import sys; print('loading', {str(sim.folder)!r}, '{SECRET}'); sys.exit('CUDA error: out of luck')"
    server = {"command": [sim.server_command()[0], "-c", dying, "{port}"], "env": {"OPENAI_API_KEY": SECRET}}
    result = sim.run(name="crashed", corpus="texts.jsonl", server=server)
    assert result.code == 4, result
    return sim.runs / result.json["run_id"]


@pytest.fixture(scope="module")
def report(sim, sound, garbled, crashed):
    assert sim.cli("report", crashed, garbled, sound, "--output", "all.html").code == 0
    return sim.folder / "all.html"


def page_of(*runs, **options):
    return render("html", read_report(runs, **options))


def answer_in(html):
    """Its colour and its words."""
    found = re.search(r'<section class="card answer (\w+)[ \w]*">(.*?)</section>', html, re.DOTALL)
    return found[1], Document(found[2]).text


def test_the_answer_comes_first_and_then_the_candidates_from_the_best(report, sound):
    html = report.read_text()
    tone, words = answer_in(html)
    table = re.search(r'<table class="candidates">.*?</table>', html, re.DOTALL)[0]

    assert (tone, words.startswith("Use sound"), html.index("card answer") < html.index("<table")) == ("good", 1, 1)
    assert re.search(f"What to do next campaign export {sound.name}.*Not judged.*speed: the arm sets no", words)
    assert "Candidate Status Capacity Memory Latency Errors Naturalness sound recommended" in Document(table).text
    assert re.search(r"garbled pending the normalised error rate is 49.* 49.0% 3 clips flagged", Document(table).text)


def test_a_headline_is_the_promotion_status_and_its_main_reason(sim, sound, garbled):
    tone, words = answer_in(page_of(garbled))
    reason = "the normalised error rate is 49.00%, above the limit of 15%"

    assert (tone, words.startswith(f"Pending: {reason}")) == ("warn", True)
    assert answer_in(page_of(sound))[0] == "good"
    assert sim.cli("report", garbled, "--format", "markdown").stdout.startswith(f"# Pending: {reason}")
    assert sim.cli("show", garbled).stdout.startswith(f"Promotion  pending: {reason}")
    assert re.match("Answer +Use sound", sim.cli("compare", garbled, sound).stdout)


def test_the_terminal_says_each_caveat_and_reason_once(sim, sound, garbled):
    shown = sim.cli("show", garbled).stdout + sim.cli("compare", garbled, sound).stdout.partition("Answer")[0]
    for words in ("swap growth gate was off", "the policy is not the default", "flagged case(s)", "above the limit"):
        assert shown.count(words) == 1, words


def test_qualify_says_how_much_of_each_topic_was_not_judged(sim, sound):
    with mock.patch.dict(sim.env):
        del sim.env["CAMPAIGN_HOST_PROBE"]  # as when the run was made, so that it is kept
        shown = sim.cli("qualify", "sound.toml").stdout
    unjudged = listeners.assessment_of(sound)["promotion"]["not_judged"]

    assert (shown.startswith("Use sound"), "speed: the arm sets no [playout] limits" in unjudged) == (True, True)
    assert [entry for entry in unjudged if shown.count(entry.partition(": ")[2]) != 1] == []


@pytest.mark.parametrize(
    ("standing", "status", "tone", "step"),
    [("unmet", "ruled out", "bad", "keep the baseline in service"), ("needs_quiet_host", "waiting", "warn", "again")],
)
def test_a_promotable_run_that_its_baseline_holds_back_is_nowhere_green(sound, garbled, standing, status, tone, step):
    rulings = {sound.name: Ruling(standing, "against the baseline, it is slower")}
    advised = recommend([read_verified(sound, signers=None, key=None)], rulings=rulings)
    found = read_report([sound], recommendation=advised, baseline=garbled, audio=False)
    html, markdown = render("html", found), render("markdown", found)

    assert (answer_in(html)[0], step in answer_in(html)[1].partition("What to do next")[2]) == (tone, True)
    assert html.count(f'badge {tone}">{status}<') == 3  # in the table, and outside and inside the run's own section
    assert not re.search(r'(verdict|answer) good|good">promotable|campaign export', html + markdown)
    assert f"## sound: {status}: against the baseline, it is slower" in markdown.replace("`", "")


def test_the_answer_names_an_arm_that_has_no_run(sound):
    tone, words = answer_in(page_of(sound, missing=[("rival", "job-2 was cancelled")], audio=False))
    assert (tone, "Left out no run, and so not weighed: rival" in words) == ("good", True)


@pytest.mark.parametrize("damage", ["audio/request-0002.source.wav", "server.log"])
def test_a_promotable_run_that_does_not_verify_is_neither_green_nor_chosen_nor_played(sound, garbled, tmp_path, damage):
    (shutil.copytree(sound, copy := tmp_path / "copy") / damage).unlink()
    alone, together = page_of(copy), page_of(copy, garbled)

    assert (answer_in(alone)[0], "does not verify" in answer_in(alone)[1], "<audio" in alone) == ("bad", True, False)
    assert (answer_in(together)[0] != "good", 'aria-label="sound, ' in together) == (True, False)
    assert [html for html in (alone, together) if 'badge good">promotable' in html] == []


def test_a_strangers_run_is_green_only_once_their_key_is_trusted(sim, sound, garbled, tmp_path, monkeypatch):
    (signers := tmp_path / "signers").write_text(sim.cli("key").stdout)
    public = tmp_path / "public.zip"
    assert sim.cli("collect", sound, "--public", "--output", public).code == 0
    monkeypatch.setenv("CAMPAIGN_HOME", str(tmp_path / "home"))

    for runs in ([public], [public, garbled]):
        tone, words = answer_in(page_of(*runs, audio=False))
        assert (tone, "--signers" in words) == ("warn", True)
    assert answer_in(page_of(public, garbled, signers=signers, audio=False))[1].startswith("Use sound")
    trusted = page_of(public, signers=signers)
    assert (answer_in(trusted)[0], trusted.count("<audio")) == ("good", len(TEXTS))


def test_a_crash_is_told_with_its_time_its_log_and_a_next_step(sim, crashed, monkeypatch):
    monkeypatch.setattr("campaign.support.privacy._home", lambda: re.compile(re.escape(str(sim.folder))))
    found = read_report([crashed])
    stopped_at = json.loads((crashed / "assessment.json").read_text())["stops"][0]["at"][11:19]

    for shown in (Document(render("html", found)).text, render("markdown", found)):
        assert re.search(f"(?s)Pending: the server failed.*{stopped_at} UTC.*campaign run.*out of luck", shown)
        assert ("loading ~ [secret]" in shown, SECRET in shown) == (True, False)


def test_clips_can_be_left_out_and_are_while_a_blind_test_waits(sim, sound, garbled, report):
    assert report.read_text().count("<audio") == 2 * len(TEXTS)
    assert sim.cli("report", sound, garbled, "--no-audio", "--output", "silent.html").code == 0
    assert not re.search(f"data:audio|{HEBREW}", (sim.folder / "silent.html").read_text())

    html = page_of(heard(sim, "challenger", promotion=POLICY | {"control": "sound"}), sound, garbled)
    assert set(re.findall(r'<audio [^>]*aria-label="(\w+)', html)) == {"garbled"}
    assert "a blind test is still to be held" in html


def test_a_flag_plays_from_just_before_its_moment_by_keyboard_and_one_clip_at_a_time(each_page, report):
    each_page.goto(report.as_uri())
    assert each_page.locator(".text").evaluate_all("all => all.map(t => t.matches('.flagged'))") == [1, 1, 1, 0]
    each_page.evaluate(
        """for (const audio of document.querySelectorAll("audio")) {
            audio.addEventListener("seeked", () => { window.soughtS ??= audio.currentTime; });
            audio.addEventListener("ended", () => { window.endedS ??= audio.duration; });
        }"""
    )
    each_page.locator(".play").first.click()
    each_page.locator("[data-start='2.0']").focus()
    each_page.keyboard.press("Enter")
    assert each_page.evaluate("[...document.querySelectorAll('audio')].filter(a => !a.paused).length") <= 1

    ended_s = wait_until(lambda: each_page.evaluate("window.endedS"), "the clip to end", pause_s=0.2)
    assert (each_page.evaluate("window.soughtS"), ended_s) == (pytest.approx(1.4, abs=0.4), pytest.approx(3, abs=0.2))


def test_long_and_right_to_left_texts_fit_a_phone_and_paper(page, report, garbled, tmp_path):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(report.as_uri())
    page.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.get_by_text(CHINESE).count() == 1
    for hebrew in (page.get_by_text(HEBREW), page.get_by_text('"שלום Piper לכולם"', exact=True).first):
        assert hebrew.evaluate("each => getComputedStyle(each).direction") == "rtl"

    (alone := tmp_path / "alone.html").write_text(page_of(garbled))
    page.goto(alone.as_uri())
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) <= 6
