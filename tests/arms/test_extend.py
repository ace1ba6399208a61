"""`extend` and `--set`: what merges, where paths start, and that only the result is hashed."""

import json
from pathlib import Path

import pytest

from campaign import CampaignError
from campaign.arms.overrides import typed_overrides
from campaign.arms.resolve import resolve_arm
from campaign.execution.request import RunRequest, request_for

BASE = """description = "The base"
parent_run = "an-earlier-run"
corpus = "cases.jsonl"

[server]
command = ["sh", "{arm_dir}/serve.sh", "{port}"]
env = { A = "{arm_dir}", B = "2" }

[request]
body = { voice = "a", model = "{assets.model}", style = { pitch = 1, file = "{arm_dir}/s" } }

[assets.model]
path = "model"
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    monkeypatch.chdir(tmp_path)
    write("base/base.toml", BASE)
    write("base/model/weights", "weights")
    write("base/cases.jsonl", '{"id": "a", "text": "One."}\n')
    return write


def child(write, text="", overrides=None):
    return resolve_arm(write("mine/child.toml", f'extend = "../base/base.toml"\n{text}'), {}, overrides).prepared()


def sha256(resolved):
    return resolved.frozen().resolved_tts_configuration_sha256


def test_an_extension_that_changes_nothing_is_its_base(write, tmp_path):
    base, same = resolve_arm("base/base.toml", {}).prepared(), child(write)

    assert sha256(same) == sha256(base)
    assert Path(same.launch(1).cwd).resolve() == tmp_path / "base"
    assert Path(same.launch(1).command[1]).resolve() == tmp_path / "base" / "serve.sh"
    assert same.assets == base.assets
    assert (same.name, same.arm.description, same.arm.parent_run) == ("child", "base", None)


def test_a_shipped_base_keeps_its_hash_and_its_scratch_folder(write):
    write("configs/arms/piper-john.toml", 'extend = "piper-john"')
    same = resolve_arm("piper-john", {})
    own_command = resolve_arm(write("own.toml", 'extend = "piper-john"\nserver.command = ["./serve"]'), {})

    assert sha256(same) == "a506961fdd61e62cbfc7ba18fb18c8bac1ca70561dd201f57624373682a71918"
    assert (same.runs_in_scratch, own_command.runs_in_scratch) == (True, False)


def test_tables_merge_and_each_path_starts_at_its_own_file(write, tmp_path):
    text = 'unset = ["server.env.B"]\nserver.env.C = "{arm_dir}"\nrequest.body.style.pitch = 2'
    order = request_for(child(write, text), runs_dir=tmp_path / "runs", key=None)

    for resolved in (child(write, text), RunRequest.model_validate_json(order.model_dump_json()).resolved()):
        env, body = resolved.launch(1).env, resolved.bodies(1).for_case(resolved.cases[0])
        assert (Path(env["A"]).resolve().name, Path(env["C"]).name, "B" in env) == ("base", "mine", False)
        assert (body["voice"], body["style"]["pitch"]) == ("a", 2)
        assert Path(body["style"]["file"]).resolve() == tmp_path / "base" / "s"
        assert resolved.arm.description == "base, with server.env.B, server.env.C, request.body.style changed"


def test_a_change_has_one_hash_however_it_is_written(write):
    typed = resolve_arm(write("base/typed.toml", BASE.replace('"a"', '"b"')), {}).prepared()
    assert sha256(typed) == sha256(child(write, 'request.body.voice = "b"')) != sha256(child(write))
    assert sha256(typed) == sha256(child(write, "", {"request.body.voice": "b"}))


def test_a_choice_displaces_its_rival(write):
    arm = child(write, 'server.url = "http://127.0.0.1:1"').arm
    assert (arm.server.command, arm.server.url) == (None, "http://127.0.0.1:1")
    asset = resolve_arm("piper-john", {}, {"assets.voice.path": "base/model"}).prepared().assets["voice"]
    assert list(asset.sha256) == ["weights"]


def test_an_override_replaces_a_table_and_none_removes_a_key(write):
    arm = child(write, "", {"request.body.style": {"mood": "calm"}, "request.body.voice": None}).arm
    assert arm.request.body == {"model": "{assets.model}", "style": {"mood": "calm"}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": '\nextend = "b"', "b": 'extend = "a"'}, "b.toml, line 1: extend: this goes round in a circle (a.toml"),
        ({"a": 'extend = "a"'}, "a.toml extends a.toml"),
        ({"a": 'extend = "0"'} | {str(n): f'extend = "{n + 1}"' for n in range(20)}, "at most 16 files"),
        ({"a": '\nextend = "piper-jon"'}, "a.toml, line 2: extend: no arm is named 'piper-jon'; did you mean"),
        ({"a": 'extend = "absent.toml"'}, "there is no file"),
        ({"a": 'extend = ["b", "c"]'}, "should name one arm"),
        ({"a": 'extend = "b"\ngates.min_free_percent = 1', "b": BASE + "[gates]\nmax_swap = 1"}, "b.toml, line 15"),
        ({"a": 'extend = "b"\n[request]\ntimeout_s = 0', "b": BASE}, "a.toml, line 3: request.timeout_s"),
        ({"a": 'extend = "b"\nrequest.body.x = 1', "b": BASE.replace("{assets.model}", "{vars.v}")}, "b.toml, line 10"),
        ({"a": 'extend = "b"', "b": BASE}, "b.toml, line 3: corpus: there is no file"),
        ({"a": 'extend = "b"\nunset = ["request.body.vioce"]', "b": BASE}, "did you mean 'request.body.voice'?"),
        ({"a": 'unset = ["corpus"]'}, "unset: goes with extend"),
        ({"a": ".".join("x" * 100) + " = 1"}, "nested over 32 deep"),
        ({"a": ".".join("x" * 2000) + " = 1"}, "line 1: the key is nested too deeply"),
    ],
)
def test_a_fault_is_laid_at_the_right_file(write, files, message):
    for name, text in files.items():
        write(f"{name}.toml", text)
    with pytest.raises(CampaignError) as refusal:
        resolve_arm("a.toml", {})
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("request.body.n", "512", 512),
        ("request.body.n", '"512"', "512"),
        ("request.body.n", "false", False),
        ("request.body.n", "[1, 2.5]", [1, 2.5]),
        ("request.body.n", "{ a = 1 }", {"a": 1}),
        ("request.timeout_s", "30", 30),
        *(("request.body.n", text, text) for text in ("af_heart", "007", "2031-03-14", "nan", "1 # 2", "", "1\nb=2")),
        ("gates.max_server_memory", "4GiB", "4GiB"),
        ("server.env.VERSION", "1.10", "1.10"),
        ("server.env.DEBUG", "true", "true"),
        ("assets.model.revision", "1234567", "1234567"),
        ("description", "2", "2"),
    ],
)
def test_a_setting_is_toml_or_else_text(key, typed, value):
    assert json.dumps(typed_overrides([(key, "first"), (key, typed)])) == json.dumps({key: value})


def test_a_run_is_overridden_and_says_so(sim):
    flags = ("--set", "request.body.speed=1.5", "--set", "request.body.voice=anna", "--unset", "request.body.seed")
    result = sim.run(*flags, description="Mine", request={"body": {"speed": 1, "seed": 4}})
    frozen = json.loads((sim.latest / "arm.json").read_text())

    assert frozen["configuration"]["request"]["body"] == {"speed": 1.5, "voice": "anna"}
    assert frozen["overrides"] == {"request.body.speed": 1.5, "request.body.voice": "anna", "request.body.seed": None}
    assert result.json["declared"]["description"].startswith("Mine, with request.body.speed, ")
    assert frozen == sim.cli("check", "arm.toml", "--json", *flags).json
    assert "with --set: gates.max_swap: unknown key" in sim.cli("check", "arm.toml", "--set", "gates.max_swap=1").stderr
