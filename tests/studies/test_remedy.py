import shutil

import pytest
from simulator.driver import step, toml

from campaign.arms.arm_file import read_arm
from campaign.arms.frozen import freeze
from campaign.arms.model import Arm
from campaign.arms.resolve import resolve_arm
from campaign.assessment.model import BreachRecord
from campaign.assessment.remedy import propose_remedy
from campaign.corpora.corpus import Case
from campaign.studies.remedy import changes_for, write_arm


@pytest.mark.parametrize(
    ("body", "field", "values", "proposed"),
    [
        ({"n": 1024}, "n", [1024, 512, 256], 512),
        ({"n": 600}, "n", [1024, 512, 256], 512),
        ({}, "n", [1024, 512], 1024),
        ({"n": 256}, "n", [1024, 512, 256], None),
        ({"n": 100}, "n", [1024, 512], None),
        ({"n": "{vars.n}"}, "n", [1024, 512], None),
        ({"options": {"n": 2}}, "options.n", [2, 0], 0),
        ({"model": "bf16"}, "model", ["bf16", "8bit"], "8bit"),
    ],
)
def test_the_next_value(body, field, values, proposed):
    arm = Arm(server={"command": ["x"]}, request={"body": body}, remedy={"field": field, "values": values})
    proposal = propose_remedy(
        freeze("arm", arm, [Case(id="a", text="A.")], {}, {}), BreachRecord.model_construct(phase="warm")
    )

    assert proposal.possible_lower_explicit_value == proposed
    assert proposal.status == ("no_proposal" if proposed is None else "proposal_only_not_run_or_proven")


def stopped_run(sim, *flags):
    """An arm in a folder of its own, with comments, whose run stops in its first case."""
    sim.script(1, step("host", grow_swap_mib=600), step("hang"))
    (folder := sim.folder / "arms").mkdir()
    (folder / "corpus.jsonl").write_text('{"id": "a", "text": "Hello there."}\n')
    (folder / "model.bin").write_text("weights")
    (arm := folder / "fish.toml").write_text(
        f'corpus = "corpus.jsonl"\n\n[server]\ncommand = {toml(sim.server_command())}\n\n'
        '[request]\nbody = { voice = "a", max_tokens = 1024 }  # the cap\n\n[assets.model]\npath = "model.bin"\n'
    )
    result = sim.cli("run", arm, "--json", *flags)
    assert result.code == 3, result
    return arm, result.json


def hash_of(path, overrides=None):
    return resolve_arm(str(path), {}, overrides).with_assets().frozen().resolved_tts_configuration_sha256


REMEDY = '\n[remedy]\nfield = "max_tokens"\nvalues = [1024, 512]\n'


def test_a_remedy_is_the_arm_that_ran_with_one_line_changed_and_its_parent_named(sim):
    arm, stop = stopped_run(sim)
    assert "has no [remedy]" in sim.cli("remedy", "latest").stderr
    arm.write_text(source := arm.read_text() + REMEDY)

    result = sim.cli("remedy", "latest")
    new = arm.with_name("fish-max_tokens-512.toml")
    assert (result.code, "request.body.max_tokens: 1024 -> 512" in result.stdout) == (0, True), result
    assert arm.read_text() == source
    assert new.read_text() == f'parent_run = "{stop["run_id"]}"\n' + source.replace("= 1024 }", "= 512 }")

    new.write_text(edited := new.read_text() + "# mine\n")
    again = sim.cli("remedy", "latest")
    assert (again.code, "never written over" in again.stderr, new.read_text()) == (2, True, edited)

    second = sim.cli("run", new, "--json").json
    assert second["declared"]["parent_run"] == stop["run_id"]
    exhausted = sim.cli("remedy", "latest", "--json")
    assert (exhausted.code, exhausted.json["status"]) == (3, "no_proposal")


def test_a_source_that_changed_is_refused_and_another_copy_can_be_named(sim):
    arm, _ = stopped_run(sim, "--set", "request.body.voice=b")
    (copy := arm.with_name("kept.toml")).write_text(arm.read_text() + REMEDY)
    arm.with_name("model.bin").write_text("other weights")
    changed = sim.cli("remedy", "latest")
    assert (changed.code, "assets.model" in changed.stderr, "--arm FILE" in changed.stderr) == (2, True, True)

    arm.with_name("model.bin").write_text("weights")
    arm.unlink()
    shutil.rmtree(sim.home / "sources")  # as on another machine, where only the run knows of its --set
    proposal = sim.cli("remedy", "latest", "--arm", copy, "--output", "elsewhere/next.toml", "--json").json
    wanted = hash_of(copy, {"request.body.voice": "b", "request.body.max_tokens": 512})
    assert hash_of(sim.folder / "elsewhere/next.toml") == proposal["resolved_tts_configuration_sha256"] == wanted


@pytest.mark.parametrize(
    "request_table",
    [
        "",
        "[request]\ntimeout_s = 5\n",
        "request = { timeout_s = 5 }\n",
        "request.body.options.n = 9\nrequest.timeout_s = 5\n",
        "[request.body]\nvoice = 'a'\n[gates]\nmin_free_percent = 5\n[request.body.options]\nn = 9 # why\n",
        "[request.body]\nvoice = 'a'\n[gates]\nmin_free_percent = 5\n[request]\ntimeout_s = 5\n",
        "\ufeff[request]\r\nbody = { options = { n = 9 } }\r\n",
        "parent_run = 'older'\n[request]\nbody = {}\n",
    ],
)
@pytest.mark.parametrize("value", [2, {"k": ["x", 1.5]}])
def test_the_value_is_set_however_the_file_is_laid_out(tmp_path, request_table, value):
    text = request_table + f'[server]\ncommand = ["x"]\n[remedy]\nfield = "options.n"\nvalues = [9, {toml(value)}]\n'
    (tmp_path / "arm.toml").write_bytes(text.encode())
    resolved = resolve_arm(str(tmp_path / "arm.toml"), {})

    write_arm(resolved, changes_for(resolved)[-1], "the-parent", tmp_path / "new.toml")

    new = read_arm(tmp_path / "new.toml")
    assert (new.request.body, new.parent_run) == (resolved.arm.request.body | {"options": {"n": value}}, "the-parent")
    assert (new.request.timeout_s, new.gates) == (resolved.arm.request.timeout_s, resolved.arm.gates)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arm.toml", "new.toml"]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\r\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_an_arm_in_any_encoding_is_copied_to_utf_8_with_its_line_ends(tmp_path, encoding, end):
    text = '# café\nserver.command = ["x"]\nrequest.body.n = 9\nremedy = { field = "n", values = [9, 2] }\n'
    (tmp_path / "arm.toml").write_text(text, encoding, newline=end)
    resolved = resolve_arm(str(tmp_path / "arm.toml"), {})

    write_arm(resolved, changes_for(resolved)[0], "stop", tmp_path / "new.toml")

    wanted = 'parent_run = "stop"\n' + text.replace("n = 9", "n = 2")
    assert (tmp_path / "new.toml").read_bytes() == wanted.replace("\n", end).encode()


def test_a_lucky_retry_is_visible_before_the_launch_and_in_the_assessment(sim):
    sim.script(1, step("host", grow_swap_mib=600), step("hang"))
    stop = sim.run(cases=1).json
    sim.script(1)
    other = sim.run(name="other", cases=1, request={"body": {"voice": "b"}})
    retry = sim.run(name="renamed", cases=1)

    assert (stop["earlier_attempts"], other.json["earlier_attempts"]) == ([], [])
    assert "rejected before" not in other.stderr
    assert f"rejected before, in 1 of 1 earlier run(s); the last was {stop['run_id']}" in retry.stderr
    (attempt,) = retry.json["earlier_attempts"]
    assert attempt == {
        "run_id": stop["run_id"],
        "started_at": stop["started_at_utc"],
        "outcome": "incomplete-resource",
        "stop_reason": "swap_growth_above_512MiB",
        "promotion": "rejected",
        "fingerprint_sha256": stop["fingerprint_sha256"],
        "differences": [],
    }
    assert "follows only a resource stop" in sim.cli("remedy", "renamed").stderr

    (sim.runs / stop["run_id"] / "assessment.json").write_text("{")
    listed = sim.run(cases=1).json["earlier_attempts"]
    assert [attempt["outcome"] for attempt in listed] == ["incomplete-resource", "complete"]
    shutil.rmtree(sim.runs / stop["run_id"])
    assert sim.cli("verify", "renamed").code == 0
