"""Playback, load, flags and the policy, as the terminal, the page and the report show them."""

import csv
import io
import json
import re
import shutil
from unittest import mock

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from simulator import listeners
from simulator.daemon import start_daemon
from simulator.documents import Document, places
from simulator.driver import PATIENCE_S, Sim, rows_of, step, wait_until
from simulator.hostile import MARKDOWN, MARKUP
from simulator.paths import FIXTURES

from campaign.evidence.steps import DiffPart, Listening, Review
from campaign.speech.findings import Finding
from campaign.views.html.rendering import html_report
from campaign.views.markdown import markdown_report
from campaign.views.model.decision import Report
from campaign.views.model.run import RunView, load_run
from campaign.views.model.verdict import Custody, verdict_of
from campaign.views.spreadsheet import csv_report
from campaign.views.terminal.case import find_case, show_case
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import new_lines
from campaign.views.terminal.verdict import show_verdict
from campaign.views.terminal.watch_frame import Scene, frame

RELEASED = FIXTURES / "format-1"
RELEASED_COLUMNS = (
    "run_id,arm,outcome,promotion,custody,request_id,case_id,phase,category,result,failure_message,ttfa_ms,"
    "audible_ttfa_ms,playback_start_ms,stall_at_ttfa_ms,total_s,audio_s,rtf,server_memory_bytes,text,"
)
HOSTILE = f"=1+1 {MARKUP} {MARKDOWN} \x1b[2J\u202e"
SPELLED_OUT = HOSTILE.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")
PCM = {"sample_rate": 24_000, "body": {"response_format": "pcm", "model": "big"}}
IN_EVERY_VIEW = (
    "audible TTFA",
    "leading silence",
    "that came in pieces; longest",
    "24,000 Hz is assumed",
    "the longest stall was",
    "a request to stream was accepted",
    "names big after the cold request",
    "peak 700 MiB in a request that completed",
    "closed-loop-2",
    "soak: memory went from",
    "Word error rate",
    "2 cases (1 open, 1 cleared)",
    '"not" was not heard',
    "by 6 cases to 0 with 0 tied (2 listeners)",
    "95% interval 61.0% to 100.0%",
    "the swap growth gate was off",
    "the policy is not the default",
    "1 earlier run of this configuration: 1 incomplete-server",
    "request.body.speed = 1.1",
)


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("views"))
    with mock.patch.dict("os.environ", CAMPAIGN_HOME=str(sim.home)):
        yield sim
    sim.close()


@pytest.fixture(scope="module")
def rich(sim):
    """A second attempt that stalls in case-2, with every optional phase, and scripted transcripts and listening."""
    arm = {
        "name": "rich",
        "cases": listeners.CASES,
        "request": PCM,
        "server": {"setup": [{"path": "/voices", "body": {}}], "allocator_path": "/peak"},
        "gates": {"max_swap_growth": "off", "min_free_percent": "off", "max_server_memory": "4GiB"},
        "playout": {"max_stall_ms": 600_000},
        "load": {"concurrency": [2], "duration_s": 1, "warmup_s": 0, "soak_s": 3},
        "compatibility": {"streaming_probe": True},
        "attestation": {"path": "/v1/models"},
        "promotion": {"name": "small", "min_cases": listeners.CASES, "control": "champion"},
    }
    sim.script("startup", step("exit", code=1))
    assert sim.run("--set", "request.body.speed=1.1", **arm).code == 4
    routes = {"/v1/models": {"data": [{"id": "big"}]}, "/voices": None, "/peak": {"peak_bytes": 700 * 2**20}}
    sim.script("startup", *(step("route", path=path, answer=answer) for path, answer in routes.items()))
    sim.script("every", step("stream", chunks=2, seconds=0.7, gap_s=0.03))
    sim.script(2, step("stream", chunks=3, seconds=0.3, growth_s=1))
    result = sim.run("--set", "request.body.speed=1.1", **arm)
    assert result.code == 0, result
    run = sim.runs / result.json["run_id"]
    evidence, odd = listeners.evidence_of(run), Finding(kind="number", message=HOSTILE)
    heard = listeners.transcripts(evidence, errors=1, findings={"case-1": [listeners.NEGATION], "case-3": [odd]})
    heard.cases[2].diff.append(DiffPart(op="insert", expected="", heard=HOSTILE))
    review = Review(case_id="case-3", listener=MARKUP, verdict="cleared", reasons=[odd], note=HOSTILE)
    reviews = Listening(**listeners.STAMP, reviews=[review], plan=listeners.plan(evidence).plan)
    for record in (heard, reviews, listeners.poll(evidence, "wwwwww", "wwwwww")):
        listeners.add(run, record)
    return run


@pytest.fixture(scope="module")
def site(sim, rich):
    origin, token = start_daemon(sim, "--http", "127.0.0.1:0").web_url.split("/?token=")
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=origin, headers=headers, timeout=PATIENCE_S, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def views(sim, rich, site):
    """Each as a reader gets it."""
    assert sim.cli("report", rich, "--output", "rich.html").code == 0
    markdown = sim.cli("report", rich, "--format", "markdown").stdout
    return {
        "terminal": sim.cli("show", rich).stdout,
        "report": (sim.folder / "rich.html").read_text(),
        "markdown": MarkdownIt("commonmark").enable("table").render(markdown),
        "page": site.get(f"/runs/{rich.name}").text,
    }


def words_of(views, name):
    return " ".join(views[name].split()) if name == "terminal" else Document(views[name]).text


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def on_terminal(columns, show, *arguments):
    with mock.patch.dict("os.environ", COLUMNS=str(columns), NO_COLOR="1", TERM="xterm"):
        show(Screen(stream := Terminal()), *arguments)
    return stream.getvalue()


def assessment_of(run):
    return json.loads((run / "assessment.json").read_text())


@pytest.mark.parametrize("name", ["terminal", "report", "markdown", "page"])
def test_every_view_has_every_finding(views, name):
    assert [words for words in IN_EVERY_VIEW if words not in words_of(views, name)] == []


@pytest.mark.parametrize("name", ["terminal", "report", "markdown", "page"])
def test_reasons_diffs_and_notes_stay_text(views, name):
    has_notes = name == "terminal"  # others may see a report or a page
    assert words_of(views, name).count(SPELLED_OUT) == 2 + has_notes + 2 * (name == "report")  # and with its clip
    assert not re.search("[\x1b\u202e]", views[name])
    assert name == "terminal" or not re.search(r"<img|<script>alert|<strong>bold|href=\"javascript", views[name])


def test_a_diff_marks_what_was_lost_and_what_was_heard(views):
    assert "text number [-2-] {+3+}" in views["terminal"]
    assert "text number [-2-] {+3+}" in views["markdown"]
    for name in ("report", "page"):
        assert re.search(r"text number\s+<del>2</del>\s+<ins>3</ins>", views[name])


def test_the_case_that_stalled_is_drawn_unasked(views):
    assert re.search(r"case-2, the most time stalled: \d chunks.*\n +chunks .*\n +playback .*x", views["terminal"])
    for name in ("report", "page"):
        first = re.search(r'<figure class="chunks">.*?</figure>', views[name], re.DOTALL)[0]
        assert ("case-2" in first, '<rect class="stall"' in first) == (True, True)


def test_the_page_plays_a_flagged_case_and_draws_any_on_request(rich, site, views):
    flags = re.search(r'<table class="stacked flags">.*?</table>', views["page"], re.DOTALL)[0]
    sources = re.findall(r'src="([^"]+)"', flags)
    assert [re.search(r"request-\d+", source)[0] for source in sources] == ["request-0002", "request-0004"]
    assert site.get(sources[0]).content.startswith(b"RIFF")
    assert '<rect class="stall"' in site.get(f"/runs/{rich.name}/chunks?request_id=request-0003").text
    assert "no timed chunks" in site.get(f"/runs/{rich.name}/chunks", params={"request_id": MARKUP}).text


def test_lists_of_runs_keep_the_policy_and_idle_gates_beside_the_status(sim, site):
    note = "small policy, swap growth gate off, free memory gate off"
    assert f"pending {note}" in Document(site.get("/").text).text
    assert re.search(rf"pending +\[1\]\n(.*\n)*\[1\] {note}", sim.cli("list").stdout)


def test_the_sheet_keeps_its_released_columns_first_and_adds_the_flags(rich):
    sheet = csv_report([(load_run(rich), Custody({}))])
    rows = {row["request_id"]: row for row in csv.DictReader(io.StringIO(sheet))}
    assert sheet.startswith(RELEASED_COLUMNS)
    assert [row["flag_status"] for row in rows.values()][:4] == ["", "open", "", "cleared"]
    assert rows["request-0004"]["flag_reasons"] == f"'{SPELLED_OUT}"
    assert (int(rows["request-0003"]["stall_count"]) > 0, rows["request-0003"]["policy"]) == (True, "small")


@pytest.mark.parametrize("columns", [70, 80, 120])
def test_a_terminal_is_not_overrun_and_a_command_is_never_split(rich, columns):
    verdict = on_terminal(columns, show_verdict, assessment_of(rich), rich)
    case = on_terminal(columns, show_case, rich, *find_case(rich, "case-2"))
    unbreakable = ("Assessment", "`campaign listen", "<img")
    lines = [line for line in (verdict + case).splitlines() if not any(word in line for word in unbreakable)]
    assert [line for line in lines if len(line) > columns] == []
    assert f"`campaign listen {rich.name}`" in verdict
    assert ("the earliest with no gap" in verdict) == (columns >= 80)


def test_a_long_name_takes_a_line_of_its_own_and_wide_letters_line_up():
    rows = [["n" * 38, "1"], ["音声", "2"]]
    assert on_terminal(40, Screen.table, ["Arm", "figure"], rows).splitlines()[1:] == [
        "n" * 38,
        " " * 34 + "1",
        "音声" + " " * 30 + "2",
    ]


def test_a_table_takes_no_cell_for_markup_and_a_pipe_gets_whole_plain_rows():
    cells = ["[bold]a[/] :smile: \\[x] [/nothing]", "\x1b[2J\t\n", "word " * 60 + "end"]
    spelled_out = [cells[0], r"\x1b[2J\t\n", cells[2]]
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with mock.patch.dict("os.environ", COLUMNS="40", FORCE_COLOR="1"):
        Screen(pipe).table(cells, [cells])
    assert pipe.buffer.getvalue().decode().splitlines() == ["  ".join(spelled_out)] * 2
    assert on_terminal(40, Screen.table, cells, [cells]).splitlines() == ["  ".join(spelled_out)] * 2


def test_a_run_that_thrashed_has_its_stalls_charted_in_the_report(rich, tmp_path):
    run = shutil.copytree(rich, tmp_path / "run")
    rows = ({"elapsed_seconds": n, "memory_stall_percent": n} for n in range(4))
    (run / "resource-trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    facts, document = load_run(run), assessment_of(run)
    document["resource_gate"]["thrashing"] = {"status": "fail", "observed": 3, "limit": 2}
    document["resource_gate"]["breach"] = {"gate": "max_memory_stall", "observed": 3, "elapsed_seconds": 3}
    facts.take_assessment(document)
    html = html_report(Report([(facts, Custody({}))]))
    figure = Document(re.search(r'<figure data-gate="max_memory_stall".*?</figure>', html, re.DOTALL)[0])
    assert "peak 3%, limit 2% fail" in figure.text
    assert "0% 1% 2% 3% limit 2% breach at 0:03" in figure.text


def test_show_draws_one_case_by_any_of_its_names(sim, rich):
    shown = sim.cli("show", rich, "--case", "case-2").stdout
    assert len(re.findall(r"^\d +[\d,]+ ms", shown, re.MULTILINE)) == len(rows_of(rich / "cases.jsonl")[2]["chunks"])
    assert sim.cli("show", rich, "--case", "request-0003", "--json").json == rows_of(rich / "cases.jsonl")[2]
    assert find_case(rich, "cold")[0]["request_id"] == "request-0001"
    assert '"not" was not heard' in on_terminal(80, show_case, rich, *find_case(rich, "case-1"))
    refused = sim.cli("show", rich, "--case", "case2")
    assert (refused.code, "the nearest is 'case-2'" in refused.stderr) == (2, True)


def test_following_a_run_tells_of_stalls_and_load_and_draws_the_last_case(rich):
    run = RunView.following(rich)
    told = "\n".join(new_lines(run))
    assert re.search(r"2/6 case-2: ok in [\d.]+ s, first sound at \d+ ms, stalled for \d+ ms", told)
    assert "under load: closed-loop-2\nunder load: soak" in told
    lines = frame(Scene(run, run.progress, is_live=True), (80, 24), unicode=False)
    screen = ["".join(text for text, _ in line) for line in lines]
    assert (len(screen) <= 24, max(map(len, screen)) <= 80) == (True, True)
    assert re.search(r"Last +case-6: .*\n +chunks .*\|.*\n +playback .*=", "\n".join(screen))


def test_metrics_and_the_page_follow_a_run_into_its_load(sim, site):
    sim.script("startup")
    sim.script(2)
    sim.script("every", step("stream", chunks=1))
    sim.script(1, step("stream", chunks=2, seconds=0.2, growth_s=2))
    load = {"concurrency": [1], "duration_s": 200, "warmup_s": 0}
    job = sim.cli("submit", sim.arm("loaded", cases=1, request=PCM, load=load), "--json")
    assert job.code == 0, job
    phase = 'campaign_run_phase{arm="loaded",phase="closed-loop-1"} 1'
    metrics = wait_until(lambda: phase in (text := site.get("/metrics").text) and text, "the load")
    samples = dict(re.findall(r'^campaign_run_(\w+)\{arm="loaded"\} (.+)', metrics, re.MULTILINE))
    folder = next(sim.runs.glob("*-loaded-*"))
    row = rows_of(folder / "cases.jsonl")[1]
    assert (samples["cases_succeeded"], float(samples["last_ttfa_seconds"])) == ("1", row["ttfa_ms"] / 1000)
    assert float(samples["stalled_seconds"]) == row["stall_at_ttfa_ms"] / 1000
    assert "Under load: closed-loop-1" in site.get(f"/runs/{folder.name}").text
    site.post("/queue/cancel", params={"id": "job-1"}).raise_for_status()
    wait_until((folder / "assessment.json").exists)


@pytest.mark.parametrize(
    ("status", "blockers", "tone", "headline"),
    [
        ("promotable", [], "good", "Promotable: it met every requirement of the small policy"),
        (
            "pending",
            ["it is due; do it", "9 is above the limit; mend it"],
            "warn",
            "Pending: 9 is above the limit",
        ),
        ("pending", [], "warn", "Pending: no reason is stated"),
        ("rejected", ["it was slow; very slow"], "bad", "Rejected: it was slow; very slow"),
    ],
)
def test_the_headline_is_green_only_for_a_promotable_run(rich, status, blockers, tone, headline):
    facts, document = load_run(rich), assessment_of(rich)
    document["promotion"] |= {"status": status, "blockers": blockers}
    facts.take_assessment(document)
    assert verdict_of(facts)[1:3] == (tone, headline)
    assert verdict_of(facts, Custody.unchecked("it came alone")).tone != "good"


def test_the_winner_of_a_blind_test_is_named_in_the_headline(rich):
    facts, document = load_run(rich), assessment_of(rich)
    document["promotion"] |= {"status": "promotable", "winner": "rich"}
    facts.take_assessment(document)
    assert verdict_of(facts).headline == "Promotable: it won its blind test against champion"


@pytest.mark.parametrize("run", sorted(path.parent for path in RELEASED.glob("*/arm.json")), ids=lambda run: run.name)
def test_a_run_of_the_released_format_shows_nothing_that_it_did_not_measure(run):
    runs = [(load_run(run), Custody({}))]
    for shown in (
        on_terminal(80, show_verdict, assessment_of(run), run),
        Document(html_report(Report(runs))).text,
        markdown_report(Report(runs)),
    ):
        assert run.name in shown
        assert not re.search(r"\b(Stalls|Flagged|Playout|Load|Attempts|policy|None)\b", shown)
    assert csv_report(runs).startswith(RELEASED_COLUMNS)


@settings(max_examples=25)
@given(data=st.data())
def test_the_later_sections_may_have_any_shape(rich, data):
    facts, (row, text) = load_run(rich), find_case(rich, "case-2")
    document = assessment_of(rich)
    sections = ("playout", "load", "compatibility", "independent_quality", "promotion", "earlier_attempts", "declared")
    spots = places([row, document["performance"]["stalls"], *(document[name] for name in sections)])
    odd = st.sampled_from([None, True, 0, -1e20, 1e300, "", "\ud800<i>\x1b", [], [None], {}, {"name": []}])
    for holder, key in data.draw(st.lists(st.sampled_from(spots), min_size=20, max_size=60)):
        holder[key] = json.loads(json.dumps(data.draw(odd)))
    facts.take_assessment(document)
    runs = [(facts, Custody({}))]
    html = html_report(Report(runs))
    shown = on_terminal(80, show_verdict, document, rich) + on_terminal(80, show_case, rich, row, text)
    assert ("<i>" in html, "\x1b" in shown) == (False, False)
    assert (html + shown + markdown_report(Report(runs)) + csv_report(runs)).encode()


def test_an_assessment_without_its_cases_still_shows(sim, rich):
    shutil.copy(rich / "assessment.json", alone := sim.folder / "alone.json")
    shown = on_terminal(80, show_verdict, assessment_of(rich), alone)
    assert ("Stalls" in shown, "Chunks" in shown) == (True, False)
