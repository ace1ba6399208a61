"""`qualify --baseline` and `--junit`, on real runs of the simulator."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from simulator.documents import Document
from simulator.driver import Sim, step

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
    _, upgrade = gate(sim, "new/tts.toml", "--baseline", baseline)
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
