"""A copy of a promotable run from before a listener rejected it, in every view."""

import csv
import io
import re
import shutil
from unittest import mock

import httpx
import pytest
from simulator import listeners
from simulator.daemon import start_daemon
from simulator.driver import PATIENCE_S, Sim, step, wait_until

from campaign.comparison.recommendation import recommend
from campaign.custody.verified import read_verified
from campaign.daemon.web.catalog import Catalog
from campaign.views.report import read_report, render

DEFECT = "a listener confirmed a defect in case-1"
HEADLINE = "Superseded: a later verdict says rejected"


@pytest.fixture(scope="module")
def promoted(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("promoted"))
    listeners.run_arm(sim, "arm", promotion={"min_cases": listeners.CASES})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAMPAIGN_HOME", str(sim.home))
        listeners.add(sim.latest, listeners.transcripts(listeners.evidence_of(sim.latest)))
    assert sim.assessment["promotion"]["status"] == "promotable"
    sim.close()
    return sim


@pytest.fixture
def run(promoted, sim, monkeypatch):
    shutil.copytree(promoted.home, sim.home)
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    return shutil.copytree(promoted.latest, sim.runs / promoted.latest.name)


def reject_another_copy(run, sim):
    """No file of `run` changes."""
    other = shutil.copytree(run, sim.folder / "elsewhere")
    listeners.flag(other, case1=[listeners.NEGATION])
    listeners.add(other, listeners.review("case-1", "confirmed", listeners.NEGATION))
    assert listeners.assessment_of(other)["promotion"]["status"] == "rejected"
    shutil.rmtree(other)


def test_the_terminal_gives_the_later_status_and_its_reason(run, sim):
    reject_another_copy(run, sim)
    alone = shutil.copy(run / "assessment.json", sim.folder / "alone.json")
    archive = shutil.make_archive(sim.folder / "old", "zip", run)
    for command in (("show", run), ("show", alone), ("show", archive), ("watch", run)):
        shown = sim.cli(*command).stdout
        assert re.search(f"Promotion +rejected\nOutcome .*\nSuperseded rejected: .*\nBecause +{DEFECT}", shown), shown
        assert "promotable" not in shown
    listed = sim.cli("list").stdout
    assert re.search(r"rejected +\[1\]\n\[1\] this assessment is superseded", listed), listed


def test_json_stays_the_signed_document_and_the_notice_goes_to_stderr(run, sim):
    reject_another_copy(run, sim)
    for command in ("show", "watch"):
        result = sim.cli(command, run, "--json")
        assert (result.json["promotion"]["status"], "says rejected" in result.stderr) == ("promotable", True)


def test_no_report_headlines_the_old_status(run, sim):
    reject_another_copy(run, sim)
    assert sim.cli("report", run, "--output", "report.html").code == 0
    html = (sim.folder / "report.html").read_text()
    markdown, sheet = (sim.cli("report", run, "--format", form).stdout for form in ("markdown", "csv"))

    assert f"<h1>{HEADLINE}</h1>" in html
    assert markdown.startswith(f"# {HEADLINE}")
    assert {row["promotion"] for row in csv.DictReader(io.StringIO(sheet))} == {"rejected"}
    assert [text for text in (html, markdown) if "promotable" in text or DEFECT not in text] == []


def test_a_daemon_that_has_shown_the_run_learns_of_the_rejection(run, sim):
    origin, token = start_daemon(sim, "--http", "127.0.0.1:0").web_url.split("/?token=")
    headers = {"authorization": f"Bearer {token}"}
    with httpx.Client(base_url=origin, headers=headers, timeout=PATIENCE_S, trust_env=False) as site:
        pages = ("/", f"/runs/{run.name}")
        assert all(">promotable<" in site.get(page).text for page in pages)
        reject_another_copy(run, sim)
        overview, page = (once_not_promotable(site, path) for path in pages)
    assert (">rejected<" in overview, "superseded" in overview, f"<h1>{HEADLINE}</h1>" in page) == (True, True, True)


def once_not_promotable(site, path):
    return wait_until(lambda: "promotable" not in (text := site.get(path).text) and text, f"news on {path}")


def test_a_later_verdict_that_cannot_be_read_leaves_the_status_unknown(run, sim):
    known = set((sim.home / "verdicts").iterdir())
    reject_another_copy(run, sim)
    for later in set((sim.home / "verdicts").iterdir()) - known:
        later.write_text("{")
    (line,) = Catalog().lines([str(sim.runs)])
    assert (line.promotion, "cannot be read" in line.promotion_note) == ("unknown", True)
    assert re.search("Promotion +unknown", sim.cli("show", run).stdout)


def test_a_copy_that_claims_no_more_than_the_later_verdict_keeps_its_status(run, sim):
    other = shutil.copytree(run, sim.folder / "elsewhere")
    listeners.add(other, listeners.transcripts(listeners.evidence_of(other), model="another"))
    markdown = sim.cli("report", run, "--format", "markdown").stdout
    assert markdown.startswith("# Promotable: ")
    assert re.search("Superseded:.*says promotable", markdown)


def test_no_view_offers_a_run_whose_configuration_was_rejected_since(promoted, run, sim):
    catalog = Catalog()
    assert [line.promotion for line in catalog.lines([str(sim.runs)])] == ["promotable"]
    promoted.script(2, step("answer", status=500))
    with mock.patch.dict(promoted.env, CAMPAIGN_HOME=str(sim.home)):
        del promoted.env["CAMPAIGN_HOST_PROBE"]
        again = promoted.cli("run", "arm.toml", "--runs-dir", sim.folder / "elsewhere", "--json").json
    why = f"the same configuration was rejected in {again['run_id']} (1 of 6 cases failed)"

    assert [(line.promotion, line.promotion_note) for line in catalog.lines([str(sim.runs)])] == [("rejected", why)]
    advised = recommend([read_verified(run, signers=None, key=None)])
    for headline, options in (
        (HEADLINE, {}),
        ("No arm qualifies", {"missing": [("other", "it was cancelled")]}),
        ("No recommendation", {"recommendation": advised}),
    ):
        markdown = render("markdown", read_report([run], **options))
        assert (markdown.startswith(f"# {headline}"), why in markdown, "campaign export" in markdown) == (1, 1, 0)
    shown = sim.cli("show", run).stdout
    assert (why in shown, "promotable" in shown) == (True, False)
