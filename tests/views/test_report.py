"""`campaign report`, on real runs."""

import csv
import io
import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from simulator.documents import Document, places
from simulator.driver import Sim, step
from simulator.hostile import FORMULAS, MARKDOWN, MARKUP, hostile_run
from simulator.paths import FIXTURES

from campaign.views.html.rendering import html_report
from campaign.views.markdown import markdown_report
from campaign.views.model.decision import Report
from campaign.views.model.run import load_run
from campaign.views.model.verdict import Custody
from campaign.views.spreadsheet import csv_report


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("stopped"))
    sim.script(3, step("host", grow_swap_mib=700), step("hang"))
    assert sim.run(cases=5).code == 3
    yield sim
    sim.close()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("hostile"))
    hostile_run(sim)
    yield sim
    sim.close()


def page_of(sim, *arguments):
    result = sim.cli("report", *arguments, "--output", "report.html")
    assert result.code == 0, result
    return Document((sim.folder / "report.html").read_text())


def sheet_of(sim, *runs):
    return list(csv.DictReader(io.StringIO(sim.cli("report", *runs, "--format", "csv").stdout)))


def test_the_page_says_what_happened_and_needs_nothing_else(stopped):
    page = page_of(stopped, "latest")
    for words in (
        "Custody verified Rejected: stopped at a memory limit Swap growth reached 700 MiB, above the limit of 512 MiB",
        "2 of 5 succeeded",
        "What to do next allow the server more memory",
        "breach at 0:0",
        "Latency by category",
        "case-3 Text number 3. request-0004 20",  # and the rest of its time
        "Never sent: 2, from case-4 on.",
    ):
        assert words in page.text
    assert f"When {stopped.assessment['resource_gate']['breach']['at'][:19].replace('T', ' ')} UTC" in page.text
    assert not page.tags & {"link", "img", "iframe"}
    assert {value[:16] for name, value in page.attributes if name == "src"} == {"data:audio/mpeg;"}
    assert not re.search(r"url\(|@import|https?:", page.html)
    assert str(stopped.folder) not in page.html


@pytest.mark.parametrize("name", ["cases.csv", "NOTES.md", "index.html"])
def test_a_report_replaces_an_earlier_report_and_nothing_else(stopped, name):
    file = stopped.folder / name
    file.write_text("id,text\n1,Hello.\n")
    refused = stopped.cli("report", "latest", "--output", name)
    assert (refused.code, file.read_text()) == (2, "id,text\n1,Hello.\n")
    assert "is not a report" in refused.stderr

    file.write_text("")
    assert [stopped.cli("report", "latest", "--output", name).code for _ in range(2)] == [0, 0]


def test_the_breach_is_drawn_on_the_trace_and_beyond_the_limit_line(stopped):
    figure = re.search(r'data-gate="max_swap_growth".*?</figure>', page_of(stopped, "latest").html, re.DOTALL)[0]
    limit_y = float(re.search(r'class="limit">\s*<line x2="100%" y1="([\d.]+)"', figure)[1])
    breach_y = float(re.search(r'<circle cx="[\d.]+%" cy="([\d.]+)"', figure)[1])
    trace_y = [float(y) for y in re.findall(r" ([\d.]+)", re.search(r'class="stroke" d="([^"]+)"', figure)[1])]
    assert min(trace_y) == breach_y
    assert (max(trace_y) - breach_y) / (max(trace_y) - limit_y) == pytest.approx(700 / 512, rel=0.01)


def test_custody_tells_each_kind_of_copy_apart(stopped):
    stopped.cli("collect", "latest", "--output", "run.zip")
    stopped.cli("collect", "latest", "--output", "pair")
    shutil.copy(stopped.latest / "assessment.json", stopped.folder / "alone.json")
    shutil.copytree(stopped.latest, stopped.folder / "edited")
    edited = stopped.folder / "edited" / "assessment.json"
    edited.write_text(edited.read_text().replace('"outcome": "incomplete-resource"', '"outcome": "complete"'))
    expected = {
        "run.zip": ("verified", True),
        "pair": ("verified in part", False),
        "pair/assessment.json": ("verified in part", False),
        "alone.json": ("not verified", False),
        "edited": ("does not verify", True),
    }
    for copy, (status, has_trace) in expected.items():
        page = page_of(stopped, copy)
        assert re.search(f"Custody {status} [A-Z]", page.text), copy
        assert ('class="stroke"' in page.html) == has_trace, copy
        assert ("Not to be relied on" in page.text) == (copy == "edited")


def test_a_stranger_is_trusted_only_when_named(stopped, sim):
    (sim.folder / "signers").write_text(stopped.cli("key").stdout)
    assert "Custody unknown signer" in page_of(sim, stopped.latest).text
    assert "Custody verified Rejected" in page_of(sim, stopped.latest, "--signers", "signers").text


def test_a_hand_written_assessment_shows_what_it_has_and_no_more(sim, reference_data):
    page = page_of(sim, reference_data / "reference-assessment.json")
    for words in ("56 of 60", "peak 694.4 MiB, limit 512 MiB fail", "peak unknown", "max_tokens = 512", "long-form-06"):
        assert words in page.text
    assert " pass " not in page.text


def test_the_sheet_has_a_row_for_every_request_of_every_run(stopped, hostile):
    rows = sheet_of(stopped, "latest", hostile.latest)
    assert [row["result"] for row in rows[:6]] == ["ok", "ok", "ok", "aborted", "not_run", "not_run"]
    assert (float(rows[1]["audio_s"]), rows[5]["audio_s"]) == (pytest.approx(0.25, abs=0.01), "")
    assert [row["custody"] for row in rows] == ["verified"] * 6 + ["unknown signer"] * 7


def test_text_stays_text_in_html(hostile):
    page = page_of(hostile, "latest", "latest")
    assert page.text.count(MARKUP) >= 5
    assert ("img" in page.tags, page.html.count("<script")) == (False, 1)
    assert '"><b>kind' in page.text


def test_text_stays_text_in_markdown(hostile):
    markdown = hostile.cli("report", "latest", "--format", "markdown").stdout
    page = Document(MarkdownIt("commonmark").enable("table").render(markdown))
    assert not page.tags & {"script", "img", "a", "b", "em"}
    assert f"{MARKUP} request-0003 http_error" in page.text
    assert MARKDOWN in page.text
    assert not re.search("@|www", re.sub(r"<code>.*?</code>", "", page.html))


def test_no_cell_can_be_taken_for_a_formula(hostile):
    sheet = hostile.cli("report", "latest", "--format", "csv").stdout
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(sheet), delimiter=separator) for cell in row]
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == []
    assert f"'{FORMULAS[0]}" in [row["case_id"] for row in csv.DictReader(io.StringIO(sheet))]
    assert not re.search("[\x1b\u202e]", sheet)


def test_the_winner_of_a_blind_test_is_named_before_the_table(sim):
    signed = FIXTURES / "rules-3"
    page = page_of(sim, *sorted((signed / "runs").glob("*-scripted-*")), "--signers", signed / "signers", "--no-audio")
    assert re.search(
        "Use scripted-arm .* it won its blind test against scripted-control .* Candidate Status", page.text
    )


def test_of_many_runs_only_the_first_are_charted_and_the_page_says_so(stopped):
    page = Document(html_report(Report([(load_run(stopped.latest), Custody({})) for _ in range(22)])))
    assert (page.html.count("<article"), page.html.count("<h2>Memory"), "of only 20" in page.text) == (22, 20, True)


def test_a_long_trace_is_drawn_thin_with_its_peak_and_is_still_verified(stopped):
    trace = shutil.copytree(stopped.latest, stopped.folder / "long") / "resource-trace.jsonl"
    rows = (
        {"elapsed_seconds": n, "free_percentage": 20 if n == 7_777 else 60, "note": " " * 900} for n in range(20_000)
    )
    trace.write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = page_of(stopped, "long")
    assert "changed: resource-trace.jsonl" in page.text
    heights = [float(y) for y in re.findall(r" ([\d.]+)", re.search(r'class="stroke" d="([^"]+)"', page.html)[1])]
    assert len(heights) <= 1024
    assert max(heights) / min(heights) == pytest.approx((100 - 20) / (100 - 60))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ((), "--output report.html"),
        (("--format", "csv", "--json"), "--output report.html"),
        (("--output", "report.pdf"), "pass --format"),
        (("--output", "{run}/report.html"), "would change the evidence"),
        (("--output", "arm.toml/report.md"), "arm.toml/report.md: "),
    ],
)
def test_refusals_say_what_to_do(stopped, flags, advice):
    result = stopped.cli("report", "latest", *(flag.format(run=stopped.latest) for flag in flags))
    assert (result.code, result.stdout) == (2, "")
    assert advice in result.stderr


@given(data=st.data())
def test_an_assessment_of_any_shape_can_be_written_up(stopped, data):
    facts, document = load_run(stopped.latest), stopped.assessment
    odd = st.sampled_from([None, True, 0, -1e20, 1e300, "", "\ud800<i>", [], [None], {}, {"name": []}])
    for holder, key in data.draw(st.lists(st.sampled_from(places(document)), min_size=15, max_size=40)):
        holder[key] = json.loads(json.dumps(data.draw(odd)))
    facts.take_assessment(document)
    runs = [(facts, Custody({}))] * data.draw(st.sampled_from([1, 2]))
    html = html_report(Report(runs))
    assert "<i>" not in html
    assert (html + markdown_report(Report(runs)) + csv_report(runs)).encode()
