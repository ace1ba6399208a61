"""Sweep files, and sweeps in the foreground and through the daemon."""

import json
import re
import shutil
import signal
import sys
import venv
from pathlib import Path

import pytest
from simulator.daemon import start_daemon
from simulator.documents import Document
from simulator.driver import step, wait_until
from simulator.paths import FIXTURES, REPOSITORY

from campaign.studies.sweep.journal import Journal, held_journal
from campaign.studies.sweep.plan import interleaved, plan
from campaign.studies.sweep.sweep_file import find_sweep, read_sweep
from campaign.supervisor.arm_origins import origin_of
from campaign.support.errors import CampaignError

QUICK = ("--settle", "0", "--json")
HOLD = [step("mark", name="busy"), step("wait_for", name="go")]
FIXTURE = FIXTURES / "sweep-1"


def for_voice(voice, steps):
    return step("when", body={"voice": voice}, steps=steps)


def write_sweep(sim, voices, repeats=1, **arm):
    sim.arm(cases=1, **arm)
    text = f'base = "arm.toml"\nrepeats = {repeats}\n[matrix]\nrequest.body.voice = {json.dumps(list(voices))}\n'
    (sim.folder / "s.toml").write_text(text)
    return "s.toml"


def voices(sim):
    return "".join(request["body"]["voice"] for request in sim.requests if request["number"] == 1)


def outcomes(result):
    return [[attempt["outcome"] or attempt["state"] for attempt in cell["attempts"]] for cell in result.json["cells"]]


@pytest.fixture
def planned(tmp_path):
    (tmp_path / "arm.toml").write_text('[server]\ncommand = ["x"]\n[assets.model]\npath = "a.bin"\n')
    (tmp_path / "other.toml").write_text('extend = "arm.toml"\ncorpus = "c.jsonl"\n')
    (tmp_path / "c.jsonl").write_text('{"id": "a", "text": "A."}\n')
    for name in "ab":
        (tmp_path / f"{name}.bin").write_text(name)

    def read(text, encoding="utf-8"):
        (tmp_path / "s.toml").write_bytes(text.encode(encoding))
        return plan(read_sweep(tmp_path / "s.toml"), {}, {}, fetch=False)

    return read


MATRIX = """base = "arm"
[set]
gates.max_server_memory = "1GiB"
[matrix]
request.body.n = [1, 2]
server.env.THREADS = [4, 8]
assets.model = [{ path = "a.bin" }, { path = "b.bin" }]
"""


def test_the_matrix_covers_fields_environment_and_assets(planned):
    configurations = planned(MATRIX)
    last = configurations[-1].resolved

    assert len({c.sha256 for c in configurations}) == len({c.name for c in configurations}) == 8
    assert (last.name, last.arm.request.body, last.arm.server.env) == ("arm-2-8-b.bin", {"n": 2}, {"THREADS": "8"})
    assert (last.assets["model"].path.name, last.arm.gates.max_server_memory) == ("b.bin", 2**30)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (MATRIX.replace("\n", "\r\n"), "utf-8-sig"),
        (MATRIX, "utf-16"),
        (MATRIX.replace("request.body.n", '"request.body.n"').replace("assets.model", '"assets.model"'), "utf-8"),
        (MATRIX.replace("assets.model = ", "[matrix.assets]\nmodel = "), "utf-8"),
    ],
)
def test_every_way_of_writing_it_gives_the_same_cells(planned, text, encoding):
    assert [c.sha256 for c in planned(text, encoding)] == [c.sha256 for c in planned(MATRIX)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('base = "arm"\nrepeat = 2', "line 2: repeat: unknown key; did you mean 'repeats'"),
        ('base = "arm"\nrepeats = 0', "line 2: repeats: should be greater"),
        ('base = "arm"\n[matrix]\nrepeats = 2', "line 3: matrix.repeats: it belongs at the top"),
        ("format_version = 2", "line 1: format_version: 2 is newer"),
        ("repeats = 2", "base: is required"),
        ('[server]\ncommand = ["x"]', "this is an arm, not a sweep"),
        ('\nbase = "amr"', "line 2: base: no arm is named 'amr'"),
        ('base = ["arm", "other"]', "line 1: base: these arms speak different corpora"),
        ('base = ["arm", "arm.toml"]', "are the same configuration"),
        ('base = "arm"\n[matrix]\nrequest.body.n = 1', "line 3: matrix.request.body.n: should list the values"),
        ('base = "arm"\n[matrix]\nrequest.body.n = []', "line 3: matrix.request.body.n: should list the values"),
        ('base = "arm"\n[matrix]\nrequest.body.n = [1, 1]', "line 3: matrix.request.body.n: 1 is listed twice"),
        ('base = "arm"\n[matrix]\n\n"request.bdy.n" = [1]', "line 4: matrix.request.bdy.n: request.bdy: unknown key"),
        ('base = "arm"\n[matrix]\nrequest.timeout_s = [1, -1]', "line 3: matrix.request.timeout_s: should be greater"),
        ('base = "arm"\n[matrix]\nrequest.body.n = [2031-01-01]', "line 3: matrix.request.body.n: JSON cannot carry"),
        ('base = "arm"\n[matrix]\ngates.max_server_memory = ["1GiB", "1024MiB"]', "are the same configuration"),
        ('base = "arm"\n[matrix]\nmax_tokens = [1, 2]', "a field for the server is request.body.max_tokens"),
        ('base = "arm"\n[matrix]\ncorpus = ["a", "b"]', "line 3: matrix.corpus: a sweep ends in one comparison"),
        ('base = "arm"\n[matrix]\nvars.x = ["a", "b"]', "arm-x-a and arm-x-b are the same configuration"),
        ('base = "arm"\n[set]\nrequest.body.n = 1\n[matrix]\nrequest.body.n = [2]', "line 3: set.request.body.n: "),
        ('base = "arm"\n[[fleet.place]]\nlabel = "x"\nwhen = { base = "b" }', 'no cell has "b"; use "arm"'),
        ('base = "arm"\n[fleet]\nlabels = "x"', "line 3: fleet.labels: unknown key; did you mean 'label'"),
        (
            'base = "arm"\n[matrix]\n' + "".join(f"request.body.k{n} = [1, 2, 3]\n" for n in range(20)),
            "line 2: matrix: this makes 3,486,784,401 cells, over the limit of 2,000",
        ),
    ],
)
def test_a_fault_is_named_with_its_line(planned, text, words):
    with pytest.raises(CampaignError, match=r"s\.toml") as error:
        planned(text + "\n")
    assert words in str(error.value)


def test_a_path_on_the_command_line_starts_from_there_and_is_published_as_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("short.txt").write_text("Hello.\n")
    resolved = plan(read_sweep(find_sweep("piper-voices")), {}, {"corpus": "short.txt"}, fetch=False)[0].resolved
    assert [case.text for case in resolved.cases] == ["Hello."]
    assert resolved.overrides == {"corpus": "short.txt", "request.body.length_scale": 1.0}
    assert origin_of(resolved).overrides["corpus"] == str(tmp_path / "short.txt")  # for `remedy`, from any folder


def test_over_two_rounds_every_arm_has_the_same_mean_place():
    cells = interleaved("ABC", 4)
    assert "".join(cell.configuration for cell in cells) == "ABCCBAABCCBA"
    assert [cell.repeat for cell in cells] == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]


def test_the_shipped_sweep_and_the_manuals_plan_without_a_download(tmp_path):
    shipped = plan(read_sweep(find_sweep("piper-voices")), {}, {}, fetch=False)
    assert [c.name for c in shipped] == [
        f"piper-{voice}-length_scale-{scale}" for voice in ("ljspeech", "john") for scale in (1.0, 0.8)
    ]
    blocks = (REPOSITORY / "docs" / "compare.md").read_text().split("```toml\n")[1:]
    on_one_host, added_for_a_fleet = (block.split("```")[0] for block in blocks)
    for example in (on_one_host, on_one_host + added_for_a_fleet):
        (tmp_path / "s.toml").write_text(example)
        assert len(plan(read_sweep(tmp_path / "s.toml"), {}, {}, fetch=False)) > 1


def test_a_sweep_goes_past_a_stop_ends_in_a_report_and_redoes_only_what_changed(sim):
    (model := sim.folder / "model.bin").write_text("weights")
    sweep = write_sweep(sim, "ab", repeats=2, assets={"model": {"path": "model.bin"}})
    sim.script(1, for_voice("b", [step("host", grow_swap_mib=600), step("hang")]))
    listed = sim.cli("sweep", sweep, "--dry-run")
    assert (listed.code, "4 cell(s); 4 to run" in listed.stdout, sim.runs.exists()) == (0, True, False)

    first = sim.cli("sweep", sweep, *QUICK)
    assert (first.code, voices(sim), sim.survivors()) == (0, "abba", []), first
    assert outcomes(first) == [["complete"], ["incomplete-resource"], ["incomplete-resource"], ["complete"]]
    compared = first.json["comparison"]["configurations"]
    assert [(len(c["runs"]), c["complete_runs"]) for c in compared] == [(2, 2), (2, 0)]
    page = (sim.folder / first.json["report"]).read_text()
    assert all(cell["attempts"][0]["run_id"] in page for cell in first.json["cells"])
    assert "rejected before" in first.stderr
    assert "Peak memory against playback start" in page
    assert re.search(r'Sweep s .* Matrix request.body.voice = "a", "b" .* arm-voice-b repeat 2', Document(page).text)
    assert first.stderr.index("\nAnswer ") < first.stderr.index("complete  memory")

    write_sweep(sim, "cab", assets={"model": {"path": "model.bin"}})
    tampered = sim.folder / first.json["cells"][1]["attempts"][0]["path"]
    (tampered / "server.log").write_text("edited")
    second = sim.cli("sweep", sweep, *QUICK)
    assert (second.code, voices(sim), len(second.json["superseded"])) == (1, "abbac", 2), second
    assert f"{tampered.name} does not verify" in second.json["faults"][0]
    assert f"no run {tampered.name} does not verify" in Document((sim.folder / second.json["report"]).read_text()).text

    model.write_text("retrained")
    third = sim.cli("sweep", sweep, "--dry-run").stdout
    assert "3 to run" in third
    assert "arm-voice-c: its arm, corpus or an asset has changed, so 1 earlier attempt(s) no longer count" in third


def test_a_sweep_that_was_cut_off_resumes_and_shows_the_interrupted_attempts(sim):
    sweep = write_sweep(sim, "ab")
    sim.script(1, for_voice("b", HOLD))
    for ending, code, reason in (
        (signal.SIGINT, 5, "Ctrl-C was pressed"),
        (signal.SIGKILL, -9, "the command that started the run has ended"),
    ):
        process = sim.start("sweep", sweep, *QUICK)
        sim.reached("busy")
        with pytest.raises(CampaignError, match="another process is running the sweep"), held_journal(sim.runs, "s"):
            pass
        process.send_signal(ending)
        assert sim.finish(process).code == code
        wait_until(lambda: not sim.survivors(), "the server to go")
        (sim.stage / "busy").unlink()
        assessment = max(sim.runs.glob("*/arm.json"), key=lambda path: path.stat().st_mtime).with_name(
            "assessment.json"
        )
        wait_until(assessment.exists, "the seal")
        assert reason in assessment.read_text()

    (sim.stage / "go").touch()
    result = sim.cli("sweep", sweep, *QUICK)

    assert (result.code, voices(sim)) == (0, "abbb"), result
    assert outcomes(result) == [["complete"], ["interrupted", "interrupted", "complete"]]
    assert "attempt 3, after interrupted, interrupted" in result.stderr
    assert len(result.json["comparison"]["configurations"][1]["runs"]) == 3


def test_a_cap_that_cuts_speech_short_is_named_in_the_comparison_and_the_report(sim):
    sim.arm(cases=2)
    (sim.folder / "s.toml").write_text('base = "arm"\n[matrix]\nrequest.body.max_tokens = [64, 1024]\n')
    sim.script("every", step("answer", seconds=1.2))
    caps = {64: 1.2, 1024: 2.0}
    sim.script(2, *(step("when", body={"max_tokens": n}, steps=[step("answer", seconds=s)]) for n, s in caps.items()))
    result = sim.cli("sweep", "s.toml", *QUICK)

    warning = "arm-max_tokens-64 cut speech short, which flatters its figures: case-2"
    assert (result.code, result.json["comparison"]["warnings"]) == (0, [warning]), result
    assert warning in (sim.folder / result.json["report"]).read_text()
    assert warning in sim.cli("report", "arm-max_tokens-64", "arm-max_tokens-1024", "--format", "markdown").stdout


def test_a_cell_that_is_refused_does_not_hold_up_the_rest(sim):
    sim.arm(cases=1)
    (sim.folder / "s.toml").write_text('base = "arm"\n[matrix]\ngates.min_free_percent = [90, 10]\n')
    result = sim.cli("sweep", "s.toml", *QUICK, "--settle-limit", "0")

    assert (result.code, outcomes(result)) == (2, [["refused"], ["complete"]]), result
    assert "has no run here: refused: the host stayed beyond a gate" in " ".join(result.json["comparison"]["warnings"])


def test_through_the_daemon_cells_are_queued_once_and_can_be_cancelled(sim):
    sweep = write_sweep(sim, "abc")
    assert "campaign daemon --detach" in sim.cli("sweep", sweep, "--daemon").stderr
    sim.script(1, step("host", grow_swap_mib=600), step("hang"))
    stop = sim.cli("run", "arm.toml", "--set", "request.body.voice=c", "--json").json["run_id"]
    sim.script(1)
    daemon = start_daemon(sim)
    sim.cli("pause")
    queued = sim.cli("sweep", sweep, "--daemon", "--no-wait", "--json")
    assert (queued.code, outcomes(queued)) == (0, [["open"]] * 3), queued
    assert queued.stderr.count("rejected before") == 1
    assert "arm-voice-c: this exact configuration was rejected before" in queued.stderr
    assert "pass --daemon or --cancel" in sim.cli("sweep", sweep).stderr

    write_sweep(sim, "ab")
    sim.cli("sweep", sweep, "--daemon", "--no-wait")
    assert [job["id"] for job in daemon.status()["queued"]] == ["job-1", "job-2"]
    assert sim.cli("sweep", sweep, "--cancel", "--json").json == {"cancelled": ["job-1", "job-2"]}

    sim.cli("resume")
    result = sim.cli("sweep", sweep, "--daemon", "--json")
    assert (result.code, voices(sim), outcomes(result)) == (0, "cab", [["cancelled", "complete"]] * 2), result
    assert (sim.folder / result.json["report"]).is_file()
    sim.cli("pause")
    assert f"the last was {stop}" in sim.cli("submit", "arm.toml", "--set", "request.body.voice=c").stderr


def test_ctrl_c_ends_only_the_wait_for_a_job_and_its_end_is_seen_with_no_daemon(sim):
    sweep = write_sweep(sim, "a")
    sim.script(1, *HOLD)
    start_daemon(sim)
    waiting = sim.start("sweep", sweep, "--daemon", "--json")
    sim.reached("busy")
    waiting.send_signal(signal.SIGINT)
    left = sim.finish(waiting)
    assert (left.code, outcomes(left)) == (5, [["open"]]), left

    assert sim.cli("daemon", "--stop").code == 0
    (sim.stage / "go").touch()
    result = wait_until(lambda: (tried := sim.cli("sweep", sweep, *QUICK)).code != 2 and tried, pause_s=0.5)
    assert (result.code, outcomes(result), voices(sim)) == (0, [["complete"]], "a"), result


def test_a_sweep_file_and_its_journal_of_format_1_still_name_the_same_cells(tmp_path):
    """From a real sweep of Piper, interrupted once. If a cell's key moved, users' sweeps would start over."""
    sweep, journal = read_sweep(FIXTURE / "piper-voices.toml"), Journal(FIXTURE, "piper-voices")
    cells = interleaved(plan(sweep, {}, {"corpus": str(FIXTURE / "six.jsonl")}, fetch=False), sweep.repeats)
    results = [[entry.result for entry in journal.attempts_at(cell)] for cell in cells]
    assert results == [["complete"], ["interrupted", "complete"], *[["complete"]] * 6]

    path = shutil.copy(FIXTURE / "piper-voices.sweep.json", tmp_path)
    for content, words in (('{"format_version": 2}', "upgrade campaign"), ("{", "is damaged")):
        Path(path).write_text(content)
        with pytest.raises(CampaignError, match=words), held_journal(tmp_path, "piper-voices"):
            pass


@pytest.mark.long
@pytest.mark.parametrize("queued", [False, True])
def test_two_interpreters_are_two_rows_whatever_the_environment_says(sim, queued):
    pythons = [sim.folder / name / ".venv" / "bin" / "python" for name in ("old", "new")]
    for version, python in enumerate(pythons, 1):
        venv.create(python.parents[1], symlinks=True)
        (next(python.parents[1].glob("lib/*/site-packages")) / f"engine-{version}.0.dist-info").mkdir()
    sim.arm(cases=1, vars={"python": ""}, server={"command": ["{vars.python}", *sim.server_command()[2:]]})
    (sim.folder / "s.toml").write_text(f'base = "arm.toml"\n[matrix]\nvars.python = {list(map(str, pythons))}\n')
    sim.env["CAMPAIGN_VAR_PYTHON"] = sys.executable
    if queued:
        start_daemon(sim)
    result = sim.cli("sweep", "s.toml", *(["--daemon", "--json"] if queued else QUICK))
    old, new = result.json["comparison"]["configurations"]

    assert (old["name"], new["name"]) == ("arm-python-old", "arm-python-new")
    assert old["resolved_tts_configuration_sha256"] == new["resolved_tts_configuration_sha256"]
    assert old["fingerprint_sha256"] != new["fingerprint_sha256"]
    assert "varies it" in sim.cli("sweep", "s.toml", "--var", "python=x").stderr
