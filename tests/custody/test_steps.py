"""Adding evidence to a sealed run: through crashes, beside other commands, and never over what does not verify."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from simulator.driver import Sim
from simulator.forgery import sign_again
from simulator.listeners import NEGATION, add, assessment_of, evidence_of, review, transcripts
from simulator.paths import FIXTURES
from simulator.transcriber import Transcriber

import campaign
from campaign.custody.amend import amend, require_amendable
from campaign.custody.collect import collect_run
from campaign.daemon.web.catalog import Catalog
from campaign.evidence.bundle import open_bundle
from campaign.supervisor.attempts import earlier_attempts
from campaign.support.errors import CampaignError

FORMAT_1 = FIXTURES / "format-1"
PAIR = ("assessment.json", "assessment.json.sig")
STEP_FILES = [f"steps/000{n}/previous-{name}" for n in (1, 2) for name in PAIR]
STEP_FILES += ["steps/0001/transcripts.json", "steps/0002/listening.json"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("original"))
    assert sim.run(cases=2).code == 0
    sim.close()
    return sim


@pytest.fixture
def sealed(original, sim, monkeypatch):
    shutil.copytree(original.home, sim.home)
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    return shutil.copytree(original.latest, sim.runs / "run")


@pytest.fixture
def amended(sealed):
    add(sealed, transcripts(evidence_of(sealed), findings={"case-1": [NEGATION]}))
    add(sealed, review("case-1", "confirmed", NEGATION, listener="listener 1"))
    return sealed


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut_off(run, *still_on_the_way):
    """As a crash leaves step 2, with these files not yet moved to the top."""
    for name in still_on_the_way:
        (run / name).rename(run / f"steps/0002/next-{name}")
        shutil.copy(run / f"steps/0002/previous-{name}", run / name)


def test_each_assessment_names_the_one_before_which_still_checks_with_openssh(sealed, sim, program):
    first = (sealed / "assessment.json").read_bytes()
    returned = add(sealed, transcripts(evidence_of(sealed)))
    kept = sealed / "steps/0001/previous-assessment.json"
    (sim.folder / "signers").write_text(line := sim.cli("key").stdout)

    assert (returned, kept.read_bytes()) == (assessment_of(sealed), first)
    assert returned["previous_assessment"] == {
        "file": "steps/0001/previous-assessment.json",
        "sha256": hashlib.sha256(first).hexdigest(),
    }
    for path in (kept, sealed / "assessment.json"):
        check = ["-Y", "verify", "-f", sim.folder / "signers", "-I", line.split()[0], "-n", "campaign-assessment"]
        subprocess.run([program("ssh-keygen"), *check, "-s", f"{path}.sig"], input=path.read_bytes(), check=True)


def test_a_kill_at_any_file_operation_leaves_the_old_verdict_or_the_new_and_the_next_step_tidies(sealed, sim):
    add(sealed, transcripts(evidence_of(sealed), model="first"))
    assert sim.spawn([sys.executable, "-m", "simulator.cut_steps", sealed, sim.folder / "cut"]).wait() == 0
    runs = sorted(sim.folder.glob("cut/*/run"), key=lambda run: int(run.parent.name))
    assert {len(list(run.glob("steps/*/next-*"))) for run in runs} == {0, 1, 2}

    models = []
    for run in runs:
        assert campaign.verify(run).ok, run
        models.append(campaign.load(run).assessment["independent_quality"]["recogniser"]["model"])
        add(run, review("case-1", "cleared"))
        assert (campaign.verify(run).ok, list(run.glob("steps/*/next-*")), os.listdir(run.parent)) == (
            True,
            [],
            ["run"],
        )
    assert models == ["first"] * models.count("first") + ["cut"] * models.count("cut")
    assert (models[0], models[-1]) == ("first", "cut")


def test_steps_at_once_all_land_and_verify_never_sees_between_them(sealed):
    evidence = evidence_of(sealed)
    with ThreadPoolExecutor(4) as pool:  # each opens its own locks, as a process would
        steps = [pool.submit(add, sealed, transcripts(evidence, model=str(number))) for number in range(8)]
        verified = [campaign.verify(sealed).ok]
        while not all(step.done() for step in steps):
            verified.append(campaign.verify(sealed).ok)
    assert ([step.exception() for step in steps], set(verified)) == ([None] * 8, {True})
    assert sorted(step.recogniser["model"] for step in evidence_of(sealed).steps) == list("01234567")


def test_a_listing_stays_whole_while_a_step_lands(sealed):
    before = contents(sealed)
    with open_bundle(sealed) as listing:  # the web page goes on sending a zip from one
        pass
    add(sealed, transcripts(evidence_of(sealed)))
    assert {name: listing.read(name) for name in listing.names} == before


@pytest.mark.parametrize("name", [*PAIR, *STEP_FILES, "cases.jsonl", "server.log", "audio/request-0002.source.wav"])
@pytest.mark.parametrize("harm", ["change", "remove"])
def test_nothing_is_signed_over_a_file_that_was_changed_or_removed(amended, name, harm):
    record = transcripts(evidence_of(amended))
    (amended / name).unlink() if harm == "remove" else (amended / name).write_bytes(b"x" + contents(amended)[name])
    before = contents(amended)
    with pytest.raises(CampaignError, match=r"does not verify|has no assessment"):
        add(amended, record)
    assert (campaign.verify(amended).ok, contents(amended)) == (False, before)


def test_nothing_is_signed_over_a_file_that_changes_during_the_step(sealed):
    def meddle(_):
        (sealed / "server.log").write_text("edited")

    with pytest.raises(CampaignError, match=r"changed: server\.log"):
        amend(sealed, transcripts(evidence_of(sealed)), signers=None, key=None, require=meddle)
    assert not (sealed / "steps").exists()


@pytest.mark.parametrize("waiting", [PAIR, PAIR[:1]])
def test_a_step_that_is_half_way_reads_as_done_hides_no_change_and_is_finished_by_the_next_writer(amended, waiting):
    whole = contents(amended)
    cut_off(amended, *waiting)
    half_way = contents(amended)
    assert (campaign.verify(amended).ok, campaign.load(amended).assessment) == (True, json.loads(whole[PAIR[0]]))
    assert contents(amended) == half_way

    for name in (name for name in half_way if "assessment" in name):
        (amended / name).write_bytes(b"x" + half_way[name])
        assert not campaign.verify(amended).ok, name
        (amended / name).write_bytes(half_way[name])
    require_amendable(amended)
    assert contents(amended) == whole


def test_tidying_leaves_a_forged_top_file_where_it_shows(amended):
    cut_off(amended, *PAIR)
    (amended / "assessment.json").write_text("{}")
    require_amendable(amended)
    assert ((amended / "assessment.json").read_text(), campaign.verify(amended).ok) == ("{}", False)


def test_putting_the_old_verdict_back_on_top_fails(amended):
    for name in PAIR:
        shutil.copy(amended / f"steps/0002/previous-{name}", amended / name)
    assert "added: steps/0002" in campaign.verify(amended).evidence.detail


def relist(run):
    def edit(assessment):
        names = [name for name in contents(run) if name not in PAIR and not name.startswith("audio/")]
        digests = (hashlib.sha256((run / name).read_bytes()).hexdigest() for name in names)
        assessment["source_records"] = [{"file": n, "sha256": d} for n, d in zip(names, digests, strict=True)]

    (run / "assessment.json").write_text(json.dumps(campaign.load(run).assessment | {"source_records": []}))
    sign_again(run, edit)


def drop_the_first_step(run):
    shutil.rmtree(run / "steps/0001")
    (run / "steps/0002").rename(run / "steps/0001")


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda run: shutil.rmtree(run / "steps/0001"), "steps/0001 is missing"),
        (drop_the_first_step, "not as steps/0001/previous-assessment.json vouched"),
        (lambda run: shutil.copy(run / "steps/0001/transcripts.json", run / "steps/0002"), "should hold one record"),
        (lambda run: shutil.copy(run / STEP_FILES[1], run / "steps/0002"), "steps/0002/previous-assessment.json: "),
        (
            lambda run: (run / STEP_FILES[4]).write_text((run / STEP_FILES[4]).read_text().replace("negation", "x")),
            "steps/0001/transcripts.json: not as steps/0002/previous-assessment.json vouched",
        ),
    ],
)
def test_signing_again_does_not_mend_a_broken_chain(amended, harm, words):
    harm(amended)
    relist(amended)
    result = campaign.verify(amended)
    assert (result.evidence.status, result.verdict.status, words in result.verdict.detail) == ("pass", "fail", True)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda a: a["promotion"].update(status="pending"), "promotion.status"),
        (lambda a: a["promotion"].update(policy="strict"), "promotion.policy"),
        (lambda a: a["promotion"].update(winner="arm"), "promotion.winner"),
        (lambda a: a["independent_quality"]["flagged_cases"][0].update(status="cleared"), "flagged_cases.status"),
        (lambda a: a["independent_quality"]["flagged_cases"][0]["reasons"][0].update(start_s=9), "reasons.start_s"),
        (lambda a: a.update(previous_assessment=None), "previous_assessment"),
        (lambda a: a.update(rules_version=1), "rules 1 do not cover"),
    ],
)
def test_a_well_signed_claim_that_the_steps_do_not_support_fails(amended, edit, words):
    sign_again(amended, edit)
    assert words in campaign.verify(amended).verdict.detail


def test_a_step_in_a_newer_format_means_upgrade(amended):
    (amended / "steps/0002/listening.json").write_text('{"format_version": 99}')
    sign_again(amended)
    assert "upgrade campaign" in campaign.verify(amended).verdict.detail


@pytest.mark.parametrize("waiting", [(), PAIR])
def test_copies_carry_the_steps_and_the_newest_verdict(amended, sim, waiting):
    newest = campaign.load(amended).assessment
    cut_off(amended, *waiting)
    for name in ("whole.zip", "public.zip", "pair"):
        collect_run(amended, sim.folder / name, public=name == "public.zip")
        assert campaign.load(sim.folder / name).assessment == newest
    shutil.make_archive(sim.folder / "by-hand", "zip", sim.runs, "run")
    public = campaign.verify(sim.folder / "public.zip", allow_withheld=True)

    assert [campaign.verify(sim.folder / name).ok for name in ("whole.zip", "by-hand.zip")] == [True, True]
    assert (public.verdict.status, public.withheld) == ("pass", ("events.jsonl", "server.log"))
    with pytest.raises(CampaignError, match="unpack a zip first"):
        add(sim.folder / "whole.zip", review("case-1", "cleared"))


def test_no_step_may_be_withheld(amended):
    shutil.rmtree(amended / "steps/0002")
    result = campaign.verify(amended, allow_withheld=True)
    assert (result.ok, result.verdict.status) == (False, "not_checked")


def test_a_backup_from_before_a_rejection_is_superseded_and_takes_no_more_steps(sealed, sim, monkeypatch):
    add(sealed, transcripts(evidence_of(sealed), findings={"case-1": [NEGATION]}))
    backup = shutil.copytree(sealed, sim.folder / "backup")
    add(sealed, review("case-1", "confirmed", NEGATION))
    shutil.rmtree(sealed)

    for flags in ([], ["--signature-only"]):
        result = sim.cli("verify", backup, "--json", *flags)
        assert (result.code, result.json["verdict"]["status"]) == (1, "fail")
        assert "says rejected (a listener confirmed a defect in case-1)" in result.json["superseded"]
    assert "Superseded rejected" in sim.cli("show", backup).stdout
    with pytest.raises(CampaignError, match="superseded"):
        add(backup, review("case-1", "cleared", NEGATION))

    (sim.folder / "signers").write_text(sim.cli("key").stdout)
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.folder / "a stranger's"))
    assert campaign.verify(backup, signers=sim.folder / "signers").superseded is None


def test_a_restored_backup_is_listed_shown_and_reported_as_rejected_and_is_not_published(sealed, sim):
    add(sealed, transcripts(evidence_of(sealed), findings={"case-1": [NEGATION]}))
    backup = shutil.copytree(sealed, sim.folder / "backup")
    add(sealed, review("case-1", "confirmed", NEGATION))
    shutil.rmtree(sealed)
    backup.rename(sealed)

    (listed,), (line,) = sim.cli("list", "--json").json, Catalog().lines([str(sim.runs)])
    assert (listed["promotion"], line.promotion) == ("rejected", "rejected")
    assert "superseded" in listed["promotion_note"]
    assert "says rejected" in sim.cli("show", sealed, "--json").stderr
    assert "says rejected" in sim.cli("report", sealed, "--format", "markdown").stdout
    with Transcriber(sealed) as endpoint:
        for refused in (sim.cli("transcribe", sealed, "--endpoint", endpoint.url), sim.cli("listen", sealed)):
            assert (refused.code, "superseded" in refused.stderr) == (2, True)
    for output in ("public.zip", "pair"):
        with pytest.raises(CampaignError, match=r"cannot be published.*says rejected"):
            collect_run(sealed, sim.folder / output, public=True)


def test_an_edited_copy_in_the_runs_folder_overturns_nothing(sealed, sim):
    edited = shutil.copytree(sealed, sim.runs / "edited") / "assessment.json"
    edited.write_text(edited.read_text().replace('"status": "pending"', '"status": "rejected"'))
    earlier_attempts(sim.runs, evidence_of(sealed).arm)
    assert campaign.verify(sealed).ok


def test_a_copy_that_claims_no_more_than_the_later_verdict_verifies_and_says_that_there_is_one(sealed, sim):
    backup = shutil.copytree(sealed, sim.folder / "backup")
    add(sealed, transcripts(evidence_of(sealed)))
    result = sim.cli("verify", backup)
    assert (result.code, "superseded" in result.stdout, campaign.verify(sealed).superseded) == (0, True, None)


@pytest.mark.parametrize("outcome", ["complete", "incomplete-cases"])
def test_a_strangers_run_in_the_first_format_is_amended_only_once_its_signer_is_trusted(sim, monkeypatch, outcome):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    run, signers = shutil.copytree(FORMAT_1 / outcome, sim.runs / "old"), FORMAT_1 / "signers"
    before, record = contents(run), transcripts(evidence_of(run, signers))
    with pytest.raises(CampaignError, match=r"unknown signer .* --signers: campaign-"):
        add(run, record)
    assert contents(run) == before

    add(run, record, signers)
    assessment = assessment_of(run)
    assert (assessment["rules_version"], assessment["outcome"]) == (3, outcome)
    assert assessment["independent_quality"]["asr_status"] == ("complete" if outcome == "complete" else "partial")
    assert (run / "steps/0001/previous-assessment.json").read_bytes() == before["assessment.json"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
@pytest.mark.parametrize("place", ["runs", "runs/run"])
def test_a_read_only_folder_is_refused_and_still_verifies(amended, sim, place):
    cut_off(amended, *PAIR)
    (sim.folder / place).chmod(0o555)
    try:
        with pytest.raises(CampaignError, match="is read-only"):
            add(amended, review("case-1", "cleared"))
        assert campaign.verify(amended).ok
    finally:
        (sim.folder / place).chmod(0o755)


def test_an_assessment_stands_for_its_run_and_among_other_files_for_the_pair_alone(amended, sim):
    whole = collect_run(amended / PAIR[0], sim.folder / "whole.zip", public=False)
    collect_run(amended, downloads := sim.folder / "downloads", public=False)
    (downloads / "private.txt").write_text("no part of the run")
    alone = collect_run(downloads / PAIR[0], downloads / "pair.zip", public=False)

    assert (sorted(whole.files), alone.files) == (sorted(contents(amended)), list(PAIR))
    with pytest.raises(CampaignError, match="collect takes a run folder"):
        collect_run(shutil.copy(amended / STEP_FILES[0], downloads / "older.json"), sim.folder / "out", public=False)
