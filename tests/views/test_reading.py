"""`replay`, `show` and `list`."""

import json
import shutil

import jsonschema
import pytest
import schemas
from simulator.driver import step
from simulator.host import MIB
from simulator.paths import FIXTURES


def trace(sim, *rows, ending="\n", encoding="utf-8"):
    lines = (row if isinstance(row, str) else json.dumps(row) + ending for row in rows)
    (sim.folder / "trace.jsonl").write_bytes("".join(lines).encode(encoding))
    return "trace.jsonl"


def row(second, growth_mib, free=50):
    figures = {"swap_used_bytes": (9000 + growth_mib) * MIB, "swap_growth_bytes": growth_mib * MIB}
    return {"at": f"second {second}", "elapsed_seconds": second, "free_percentage": free} | figures


def test_replay_of_the_reference_trace(sim, reference_data):
    result = sim.cli("replay", reference_data / "fish-8bit-r2-trace-excerpt.jsonl", "--json")
    reference = json.loads((reference_data / "reference-assessment.json").read_text())["resource_gate"]
    keys = (
        "stop_reason",
        "max_observed_host_swap_growth_bytes",
        "minimum_observed_free_percentage",
        "extremum_at",
        "pass",
    )

    assert result.code == 3
    assert [result.json[key] for key in keys] == [reference[key] for key in keys]
    assert [result.json[key] for key in keys[:3]] == ["swap_growth_above_512MiB", 728099718, 28]


@pytest.mark.parametrize("saved", [{}, {"ending": "\r\n\r\n", "encoding": "utf-8-sig"}, {"encoding": "utf-16"}])
def test_a_traces_baseline_is_not_always_its_first_row(sim, saved):
    result = sim.cli("replay", trace(sim, row(1, 300), row(2, 520), row(3, 700), row(4, 0), **saved), "--json")
    gate = result.json

    assert (result.code, gate["baseline_swap_used_bytes"]) == (3, 9000 * MIB)
    assert (gate["breach"]["at"], gate["extremum_at"]) == ("second 2", "second 3")
    assert (gate["managed_down_exit_code"], gate["startup_transient_peaks_observed"]) == (None, None)


@pytest.mark.parametrize(
    ("flags", "code", "passed", "reason"),
    [
        (["--max-swap-growth", "0.75 GiB"], 0, True, None),
        (["--max-swap-growth", "off", "--min-free-percent", "30"], 3, False, "free_memory_below_30_percent"),
        (["--max-swap-growth", "off", "--min-free-percent", "off"], 0, None, None),
        (["--max-swap-growth", "off", "--min-free-percent", "0"], 0, None, None),
        (["--max-swap-growth", "off", "--max-server-memory", "1GiB"], 0, None, None),  # the trace lacks the figure
    ],
)
def test_replay_takes_the_gates_as_flags(sim, flags, code, passed, reason):
    result = sim.cli("replay", trace(sim, row(1, 0, free=28), row(2, 700)), "--json", *flags)
    assert (result.code, result.json["pass"], result.json["stop_reason"]) == (code, passed, reason)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row(1, 0), "not json\n", row(2, 0)], "line 2: should be one JSON object"),
        ([row(1, 0, free=140)], "line 1: free_percentage"),
        ([row(1, 0) | {"free_percentage": True}], "line 1: free_percentage"),
        ([row(1, 0), row(2, 0) | {"swap_used_bytes": 5}], "line 2: swap used less growth differs"),
        ([{"id": "a", "text": "A corpus."}], "is this a resource trace?"),
        ([], "is this a resource trace?"),
    ],
)
def test_a_bad_trace_is_named(sim, rows, message):
    result = sim.cli("replay", trace(sim, *rows))
    assert (result.code, message in result.stderr) == (2, True), result


def test_a_torn_last_row_is_left_out_with_a_warning(sim):
    result = sim.cli("replay", trace(sim, row(1, 600), '{"at": "sec'))
    assert (result.code, "line 2: the last row is cut short" in result.stderr) == (3, True)


def test_a_figure_that_goes_missing_is_no_pass(sim):
    rows = [row(1, 0), row(2, 0, free=None), row(9, 0, free=None), row(10, 0)]
    assert sim.cli("replay", trace(sim, *rows), "--json").json["pass"] is None


def test_replay_of_our_own_run_agrees_with_its_assessment(sim):
    sim.script(2, step("host", grow_swap_mib=600), step("hang"))
    assessed = sim.run(name="kokoro-0.8").json["resource_gate"]
    (sim.folder / "kokoro-0.8").write_text("a launch script that shares the arm's name")
    sim.cli("collect", "kokoro-0.8", "--output", "run.zip")
    replayed = sim.cli("replay", "kokoro-0.8", "--json").json
    assert sim.cli("replay", "run.zip", "--json").json == replayed
    for key in ("pass", "stop_reason", "extremum_at", "max_observed_server_memory_bytes", "baseline_swap_used_bytes"):
        assert replayed[key] == assessed[key] is not None


def test_show_reads_a_hand_written_assessment(sim, reference_data):
    result = sim.cli("show", reference_data / "reference-assessment.json")
    assert result.code == 0
    for words in ("incomplete-resource", "swap_growth_above_512MiB", "56 of 60", "rejected", "max_tokens = 512"):
        assert words in result.stdout


def test_our_assessment_has_the_references_keys(sim, reference_data):
    sim.script(1, step("host", grow_swap_mib=600), step("hang"))
    ours = sim.run(remedy={"field": "n", "values": [1]}).json
    reference = json.loads((reference_data / "reference-assessment.json").read_text())
    of_that_run_alone = ("Fish", "56_case", "60_case")

    assert reference.keys() <= ours.keys()
    for name, section in reference.items():
        if isinstance(section, dict):
            assert {key for key in section if not any(word in key for word in of_that_run_alone)} <= ours[name].keys()


def test_show_survives_any_shape_and_prints_no_escape_code(sim):
    odd = {"arm": "\x1b[2J", "outcome": [], "resource_gate": {"gates": [1, {"name": {}}], "stop_reason": 7}}
    odd |= {"tts": {"failed_warm_cases": [None, {"failure": "x"}]}, "promotion": {"blockers": 3}, "performance": 1}
    (sim.folder / "odd.json").write_text(json.dumps(odd))
    (sim.folder / "other.json").write_text("{}")
    shown, refused = sim.cli("show", "odd.json"), sim.cli("show", "other.json")

    assert (shown.code, "\\x1b[2J" in shown.stdout, "\x1b" in shown.stdout) == (0, True, False)
    assert (refused.code, "not an assessment" in refused.stderr) == (2, True)


def test_every_way_to_name_a_run_and_reading_writes_nothing(sim):
    assert sim.cli("list", "--json").json == []
    first, second = sim.run(name="a").json, sim.run(name="a").json
    sim.script(1, step("answer", status=500, text=""))
    third = sim.run(name="b").json

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in sim.folder.rglob("*")}

    before = snapshot()
    named = {first["run_id"]: first, f"runs/{first['run_id']}/": first, "a": second, "latest": third}
    for reference, assessment in named.items():
        shown = sim.cli("show", reference, "--json")
        assert (shown.code, shown.json) == (0, assessment)
        jsonschema.validate(assessment, schemas.published("assessment.schema.json"))
    listed = [(run["arm"], run["outcome"], run["cases"]) for run in sim.cli("list", "--json").json]
    assert listed == [("a", "complete", "3 of 3")] * 2 + [("b", "incomplete-cases", "2 of 3")]
    assert sim.cli("verify", "b").code == 0
    assert sim.cli("show", "c").code == 2
    assert snapshot() == before


def test_playout_takes_a_run_by_any_name(sim):
    run = shutil.copytree(FIXTURES / "streaming-1" / "complete", sim.folder / "runs" / "one")
    shutil.make_archive(str(sim.folder / "one"), "zip", run)
    by_folder = sim.cli("playout", run, "--json").json
    assert [figures["stall_count"] for figures in by_folder] == [1, 1]
    assert [sim.cli("playout", name, "--json").json for name in ("latest", "one.zip")] == [by_folder] * 2
    assert "No such file" in sim.cli("playout", "record.json").stderr


def test_a_case_shows_what_was_heard(sim):
    record = min((FIXTURES / "rules-2").glob("runs/*/steps/*/transcripts.json"))
    for case in json.loads(record.read_text())["cases"][:2]:
        shown = " ".join(sim.cli("show", record.parents[2], "--case", case["case_id"]).stdout.split())
        assert f'Heard "{case["heard"].strip()}" ({case["normalised"]["errors"]} error' in shown
        assert shown.count("Heard") == len(list(record.parents[1].glob("*/transcripts.json")))


def test_decoded_codes_have_one_real_time_factor(sim):
    shown = " ".join(sim.cli("show", FIXTURES / "streaming-1" / "codec", "--case", "cold").stdout.split())
    assert ("real-time factor 0.118" in shown, "token-derived" in shown) == (True, False)
