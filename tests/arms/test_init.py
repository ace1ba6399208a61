"""`init`: a template is a valid arm, holds its server's facts, and overwrites nothing."""

import re
import tomllib

import pytest

from campaign.arms.arm_file import read_arm
from campaign.arms.resolve import resolve_arm
from campaign.arms.starter import SERVERS, starter
from campaign.arms.warnings import config_warnings


@pytest.mark.parametrize("server", SERVERS)
def test_a_template_is_its_servers_arm_and_passes_once_filled_in(sim, server, monkeypatch):
    written = sim.cli("init", "mine", "--server", server, "--json").json
    path = sim.folder / written["path"]
    mine, source = read_arm(path), read_arm(SERVERS[server])
    assert mine.model_dump(exclude={"assets"}) == source.model_dump(exclude={"assets"})
    assert [key for key in written["to_edit"] if key.startswith("vars.")] == [
        f"vars.{name}" for name, value in mine.vars.items() if not value
    ]

    program = sim.folder / ".venv" / "bin" / "python"  # stands in for each server's environment
    program.parent.mkdir(parents=True)
    program.touch(mode=0o755)
    for name in ("espeak-ng", "say"):
        program.with_name(name).touch(mode=0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    variables = {name: str(sim.folder if name.endswith("_dir") else program) for name in mine.vars}
    unfetched = {f"assets.{name}.path": str(program) for name, asset in mine.assets.items() if asset.repo}
    resolved = resolve_arm(str(path), variables, unfetched | {"requires": []}).prepared()
    assert [warning for warning in config_warnings(resolved) if "template's" not in warning] == []


@pytest.mark.parametrize("server", SERVERS)
def test_every_commented_setting_is_valid(tmp_path, server):
    text = re.sub(r"^# (\[[\w.]+\]$|\w+ = )", r"\1", starter(server).text, flags=re.MULTILINE)
    text = re.sub(r"^stream = true alone.*", "", text, flags=re.MULTILINE)
    (tmp_path / "all.toml").write_text(text)
    assert {"assets", "load", "playout", "promotion"} <= tomllib.loads(text).keys() & read_arm(
        tmp_path / "all.toml"
    ).model_fields_set


def test_a_new_arm_runs_by_its_name_once_it_has_a_command(sim):
    assert "campaign run mine" in sim.cli("init", "mine").stdout
    assert "is still the template's" in sim.cli("check", "mine").stderr
    path = sim.folder / "configs" / "arms" / "mine.toml"
    path.write_text(re.sub(r"(?m)^command = .*", lambda _: f"command = {sim.server_command()}", path.read_text()))
    (sim.folder / "cases.txt").write_text("One.\nTwo.\n")

    assert sim.cli("run", "mine", "--set", "corpus=cases.txt").code == 0
    assert [request["body"]["input"] for request in sim.requests] == ["One.", "One.", "Two."]


def test_nothing_is_overwritten(sim):
    (sim.folder / "speaches_piper.py").write_text("mine")
    assert "is kept" in sim.cli("init", "speaches.toml").stdout
    before = (sim.folder / "speaches.toml").read_text()
    again = sim.cli("init", "speaches.toml", "--server", "piper")

    assert (again.code, "is already there" in again.stderr) == (2, True)
    assert [(sim.folder / name).read_text() for name in ("speaches_piper.py", "speaches.toml")] == ["mine", before]


def test_a_bad_name_or_server_writes_nothing(sim):
    assert "did you mean 'kokoro'?" in sim.cli("init", "a", "--server", "kokoru").stderr
    assert sim.cli("init", "../a").code == 2
    assert not (sim.folder / "configs").exists()


def test_a_template_offers_only_a_token_cap_that_its_server_has():
    caps = {server: re.findall(r'field = "(max_\w+)"', starter(server).text) for server in SERVERS}
    assert [caps[server] for server in ("vllm-omni", "mlx-audio", "openai")] == [
        ["max_new_tokens"],
        ["max_tokens"],
        ["max_tokens"],
    ]
    assert not any(caps[server] for server in ("piper", "speaches", "kokoro", "faster-cosyvoice"))


def test_check_says_when_the_hash_covers_no_model(sim):
    sim.cli("init", "mine.toml")
    assert "Asset      none, so another model" in sim.cli("check", "mine.toml").stdout
    covered = sim.cli("check", "mine.toml", "--set", "assets.model.path=mine.toml").stdout
    assert "Asset      model: 1 file(s)" in covered
    assert "none, so" not in covered


def test_with_no_command_the_help_says_where_to_start(sim):
    result = sim.cli()
    assert (result.code, "campaign init my-arm.toml" in result.stderr) == (2, True)
