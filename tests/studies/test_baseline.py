"""`qualify --baseline` and `--junit`, on real runs of the simulator."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from simulator.documents import Document
from simulator.driver import Sim, step
from simulator.transcriber import Transcriber

from campaign.comparison.qualification import Qualification
from campaign.studies.qualify.baseline import baseline_path
from campaign.studies.qualify.run import not_begun

UNCHECKED = {"min_cases": 3, "max_error_percent": "off"}


def gate(sim, *arguments):
    result = sim.cli("qualify", *arguments, "--settle", "0", "--json")
    assert result.stdout, result
    return result, result.json["upgrades"][0]


def arm(sim, name, **tables):
    return sim.arm(name, **{"cases": 6, "promotion": UNCHECKED, "request": {"body": {"build": name}}} | tables)


def taking(sim, **seconds):
    sim.script(
        "every", *(step("when", body={"build": n}, steps=[step("sleep", seconds=s)]) for n, s in seconds.items())
    )


def results(path):
    """Each test's result, by its group and name."""
    tests = ElementTree.parse(path).iter("testcase")
    return {
        (test.get("classname").rpartition(".")[2], test.get("name")): next((each.tag for each in test), "system-out")
        for test in tests
    }


def repeats(sim):
    return sorted(path.name for path in sim.runs.glob(".repeats/*/2*"))


def test_junit_keeps_any_text_as_text_and_passes_nothing_that_waits(sim):
    hostile = "]]><b>&\x01\uffff"
    sim.script(2, step("answer", status=500, text=hostile))
    broken = sim.arm("broken", promotion=UNCHECKED, playout={"max_p95_audible_ttfa_ms": 60_000})
    absent = sim.arm("ab<sent", server={"command": ["no-such-program", "{port}"]})
    assert sim.cli("qualify", broken, absent, "--settle", "0", "--junit", "out/tests.xml").code == 1
    root = ElementTree.parse(sim.folder / "out/tests.xml").getroot()
    assert {suite.get("name"): (suite.get("failures"), suite.get("errors")) for suite in root} == {
        "broken": ("2", "0"),
        "ab<sent": ("0", "1"),
    }
    assert "]]><b>&" in root.find(".//testcase[@name='case-2']/failure").get("message")
    found = results(sim.folder / "out/tests.xml")
    assert [found[key] for key in (("cases", "case-1"), ("limits", "min_free_percent"), ("trials", "overlap"))] == [
        "system-out",
        "system-out",
        "skipped",
    ]
    for arguments, words in (
        (["--junit", "corpus.jsonl"], "is not from --junit"),
        (["--baseline", "broken"], "is incomplete-cases; name a complete run"),
        (["--margin", "5%"], "go with --baseline"),
    ):
        result = sim.cli("qualify", broken, *arguments)
        assert (result.code, words in result.stderr) == (2, True), result
    assert sim.cli("qualify", "no-such-arm", "--junit", "out/tests.xml").code == 2
    assert not (sim.folder / "out/tests.xml").exists()


@pytest.mark.parametrize(
    ("listed", "standing", "written_at", "keeps"),
    [
        (None, "unfinished", "1", True),  # the daemon made the run afterwards
        ("tts-2", "unmet", "3", True),  # though another arm passed
        ("tts-1", "promotable", "3", True),
        ("tts-2", "promotable", "3", False),
        ("tts-1", "unmet", "1", False),  # it was run by hand, as a new baseline
    ],
)
def test_a_candidate_is_no_baseline_until_it_has_passed(tmp_path, listed, standing, written_at, keeps):
    (run := tmp_path / "tts-2").mkdir()
    (run / "arm.json").write_text('{"arm": "tts"}')
    (run / "runtime.json").write_text('{"started_at": "2"}')
    earlier = not_begun(["tts"]).document() | {"exit_status": 0, "baseline": "/first", "written_at": written_at}
    earlier["arms"][0] |= {"run_id": listed, "standing": standing}
    found = [baseline_path(name, tmp_path, Qualification(**earlier)).name for name in ("latest", "tts", "tts-2")]
    assert found == [*["first" if keeps else "tts-2"] * 2, "tts-2"]


@pytest.mark.long
def test_worse_words_do_not_pass_for_want_of_the_baselines_transcripts(sim):
    with Transcriber(sim.runs) as endpoint:
        checked = {"promotion": {"min_cases": 3, "max_error_percent": 90}, "transcription": {"endpoint": endpoint.url}}
        taking(sim, old=0.05, new=0.05)
        baseline = sim.cli("run", arm(sim, "old", **checked), "--json").json["run_id"]
        sim.cli("collect", "old", "--output", "unheard.zip")
        for number in range(1, 7):
            answers = iter([f"Test lumber {number}.", f"Text number {number}."])
            endpoint.heard[f"case-{number}"] = answers.__next__
        _, upgrade = gate(sim, arm(sim, "new", **checked), "--baseline", "unheard.zip", "--margin", "500%")
        assert (upgrade["status"], upgrade["effects"][0]["status"]) == ("not_evaluated", "undecided")
        assert "has not heard the baseline" in upgrade["effects"][0]["words"]
        _, upgrade = gate(sim, "new.toml", "--baseline", baseline, "--margin", "500%")
    assert (upgrade["status"], upgrade["reason"]) == ("fail", "error rate rose from 0.0% to 66.7%")


@pytest.mark.long
@pytest.mark.parametrize(("second_run", "words"), [("Text number {}.", "better"), ("Test number {}.", "regressed")])
def test_a_narrow_rise_in_errors_is_heard_again(sim, second_run, words):
    with Transcriber(sim.runs) as endpoint:
        checked = {"promotion": {"min_cases": 3, "max_error_percent": 90}, "transcription": {"endpoint": endpoint.url}}
        sim.cli("run", arm(sim, "old", **checked))
        right, wrong = "Text number {}.", "Test number {}."
        other = right if second_run == wrong else wrong
        for number in range(1, 7):  # the candidate, the baseline, and then each again
            heard = [wrong, wrong if number > 3 else right, second_run, wrong if number > 3 else other]
            endpoint.heard[f"case-{number}"] = iter([each.format(number) for each in heard]).__next__
        _, upgrade = gate(sim, arm(sim, "new", **checked), "--baseline", "old", "--margin", "30%")
    assert upgrade["repeats"].startswith("words are compared across cases, 2 runs against 2"), upgrade["reason"]
    assert upgrade["effects"][0]["status"] == words, upgrade["effects"]


@pytest.mark.long
def test_a_run_from_before_the_baseline_does_not_stand_for_an_unseen_upgrade(sim):
    taking(sim, tts=0.05)
    for _ in range(2):
        sim.cli("run", path := arm(sim, "tts"))
    taking(sim, tts=0.4)
    result, upgrade = gate(sim, path, "--baseline", "tts")
    assert (result.json["arms"][0]["reused"], upgrade["status"]) == (False, "fail")


@pytest.mark.long
def test_one_high_peak_of_an_upgrade_in_place_is_settled_by_repeats(sim):
    sim.script("cold", step("allocate", mib=100))
    sim.cli("run", path := arm(sim, "tts"))
    sim.script("cold", step("allocate", mib=130))
    baseline = next(sim.runs.glob("*-tts-*")).name
    sim.cli("run", path)
    sim.script("cold", step("allocate", mib=100))
    _, upgrade = gate(sim, path, "--baseline", baseline)
    memory = next(effect for effect in upgrade["effects"] if effect["topic"] == "memory")
    assert (memory["status"], len(upgrade["repeat_runs"])) == ("same", 3), upgrade["effects"]


@pytest.mark.long
def test_a_slowdown_within_the_noise_is_confirmed_in_turns_and_stays_failed(sim):
    taking(sim, old=0.2, new=0.28)
    assert sim.cli("run", arm(sim, "old")).code == 0
    arguments = arm(sim, "new"), "--baseline", "latest", "--junit", "tests.xml"
    result, upgrade = gate(sim, *arguments)
    assert (result.code, upgrade["status"], "pairs of runs" in upgrade["reason"]) == (1, "fail", True), result
    assert upgrade["changes"] == [{"kind": "setting", "words": 'request.body.build went from "old" to "new"'}]
    roles = [run_id.split("-")[1] for run_id in upgrade["repeat_runs"]]
    assert roles[:4] == ["baseline", "candidate", "candidate", "baseline"]
    assert results(sim.folder / "tests.xml")["baseline", "latency"] == "failure"
    assert sim.cli("show", "latest", "--json").json["arm"] == "new"

    made = repeats(sim)
    taking(sim, old=0.2, new=0.2)
    _, again = gate(sim, *arguments)
    assert (again["status"], again["baseline_run_id"], repeats(sim)) == ("fail", upgrade["baseline_run_id"], made)


@pytest.mark.long
def test_two_checkouts_of_one_arm_take_turns_and_a_rejected_repeat_fails(sim):
    taking(sim, tts=0.2)
    path = arm(sim, "tts", request={"body": {"build": "tts", "model": "{arm_dir}/model.onnx"}})
    for checkout in ("old", "new"):
        (folder := sim.folder / checkout).mkdir()
        (folder / "model.onnx").write_text(checkout)
        for file in (path, sim.folder / "corpus.jsonl"):
            shutil.copy(file, folder)
    path.unlink()
    baseline = sim.cli("run", "old/tts.toml", "--json").json["run_id"]
    sim.cli("qualify", "new/tts.toml", "--settle", "0")
    sim.script(2, step("when", body={"model": str(sim.folder / "new/model.onnx")}, steps=[step("answer", status=500)]))
    result, upgrade = gate(sim, "new/tts.toml", "--baseline", baseline)
    assert "min_cases" not in result.stderr
    assert [run_id.split("-")[1] for run_id in upgrade["repeat_runs"]] == ["baseline", "candidate"]
    assert (upgrade["status"], "was rejected: 1 of 6 cases failed" in upgrade["reason"]) == ("fail", True)


@pytest.mark.long
def test_a_baseline_that_was_upgraded_in_place_is_not_launched(sim):
    (model := sim.folder / "model.onnx").write_text("one")
    tables = {"vars": {"model": str(model)}, "request": {"body": {"build": "new", "model": "{vars.model}"}}}
    taking(sim, new=0.2)
    sim.cli("run", path := arm(sim, "tts", **tables))
    model.write_text("another")
    taking(sim, new=0.28)
    _, upgrade = gate(sim, path, "--baseline", "tts")
    assert (upgrade["status"], upgrade["changes"]) == ("fail", [{"kind": "file", "words": "model.onnx changed"}])
    assert "no longer installed as it ran (model.onnx changed)" in upgrade["repeats"]
    assert not any("baseline" in name for name in repeats(sim))
    page = Document(next(sim.runs.glob("*.html")).read_text())
    assert re.search("Worse than the baseline .* model.onnx changed .* Latency regressed", page.text)
    assert (("aria-label", "the baseline, case-1") in page.attributes, "campaign export" in page.text) == (True, False)


@pytest.mark.long
def test_another_jobs_zip_needs_its_key_and_gives_no_command(sim, tmp_path_factory):
    other = Sim(tmp_path_factory.mktemp("other"))
    try:
        taking(other, old=0.2)
        command = json.dumps(other.server_command())
        other.cli("run", arm(other, "old"), "--set", f"server.command={command}")
        other.cli("collect", "old", "--public", "--output", sim.folder / "old.zip")
        (sim.folder / "signers").write_text(other.cli("key").stdout)
        sent = len(other.requests)
        arm(sim, "old")
        taking(sim, new=0.2)
        refused = sim.cli("qualify", arm(sim, "new"), "--baseline", "old.zip")
        assert (refused.code, "unknown signer" in refused.stderr, sim.requests) == (2, True, [])
        _, upgrade = gate(sim, "new.toml", "--baseline", "old.zip", "--signers", "signers")
        assert ("could not run in turns" in upgrade["repeats"], len(other.requests)) == (True, sent)
    finally:
        other.close()
