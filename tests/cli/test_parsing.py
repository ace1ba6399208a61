"""The command line: what it accepts, how it refuses, what help says, and what it loads."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from simulator.paths import REPOSITORY

from campaign.cli.app import GROUPS, function_of, parse
from campaign.cli.parsing import build_command
from campaign.support.errors import CampaignError

COMMANDS = [name for group in GROUPS for name in group.names]
LIMITS = "max-swap-growth min-free-percent max-server-memory max-gpu-memory max-memory-stall"
RELEASED_OPTIONS = {  # besides --runs-dir, and --json for all but `guard`
    "run": "set unset var key",
    "init": "server",
    "check": "set unset var",
    "show": "case",
    "watch": "jsonl",
    "verify": "signers allow-withheld signature-only key",
    "collect": "output public",
    "report": "output format signers key",
    "key": "key",
    "replay": LIMITS,
    "playout": "sample-rate",
    "transcribe": "model endpoint local api-key-env signers key",
    "listen": "listener excuse drop control flags-only restart all-clips http signers key",
    "compare": "control fail-on-regression signers key",
    "remedy": "output arm set unset signers key",
    "fit": "confirm output settle settle-limit var set unset key",
    "sweep": "dry-run daemon cluster cancel no-wait output settle settle-limit worker-wait tls-ca-file tls-cert "
    "tls-key signers var set unset key",
    "guard": f"{LIMITS} trace",
    "daemon": "detach stop print-unit http settle settle-limit key",
    "submit": "at every cron timezone wait set unset var key",
    **dict.fromkeys(("arms", "list", "recover", "doctor", "status", "cancel", "pause", "resume"), ""),
}


def parsed(line):
    """The values that a command line gives its function."""
    return parse(shlex.split(line)).keywords


@pytest.mark.parametrize("name", RELEASED_OPTIONS)
def test_scripts_keep_their_options(name):
    wanted = [*RELEASED_OPTIONS[name].split(), "runs-dir", *([] if name == "guard" else ["json"])]
    taken = {spelling for option in build_command(name, function_of(name)).params for spelling in option.opts}
    assert {f"--{option}" for option in wanted} <= taken


def test_every_command_line_in_the_manual_parses():
    text = "".join(page.read_text() for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")))
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    lines = re.findall(r"^campaign ([^#>|&;\n]*)", blocks, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        assert callable(parse(shlex.split(line))), line


def test_set_and_unset_keep_their_order():
    overrides = parsed("run --unset a arm --set=a.b=1=2 --unset=c --set c= --unset a.b")["overrides"]
    assert overrides == [("a", None), ("a.b", "1=2"), ("c", None), ("c", ""), ("a.b", None)]


@pytest.mark.parametrize(
    ("line", "http", "unit"),
    [
        ("", None, None),
        ("--http", ("127.0.0.1", 8765), None),
        ("--http --print-unit launchd", ("127.0.0.1", 8765), "launchd"),
        ("--print-unit=systemd --http 0", ("127.0.0.1", 0), "systemd"),
        ("--print-unit --http=[::1]:80", ("::1", 80), "launchd" if sys.platform == "darwin" else "systemd"),
    ],
)
def test_some_values_may_be_left_out(line, http, unit):
    values = parsed(f"daemon {line}")
    assert (values["http"], values["print_unit"]) == (http, unit)


@pytest.mark.parametrize("separator", ["", "--"])
def test_a_guarded_command_keeps_its_own_options(separator):
    values = parsed(f"guard --max-swap-growth off --trace t {separator} tool --help --trace -- --runs-dir")
    assert values["command"] == ("tool", "--help", "--trace", "--", "--runs-dir")
    assert (values["trace"], values["max_swap_growth"], values["min_free_percent"]) == (Path("t"), None, 15)


def test_values_are_taken_as_typed():
    values = parsed("listen --listener=--odd --listener '[b]A[/b]' --key '~/k' -- --json")
    assert (values["run"], values["listeners"], values["as_json"]) == ("--json", ("--odd", "[b]A[/b]"), False)
    assert values["key"] == Path.home() / "k"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "there is no command 'rnu'; did you mean 'run'?"),
        ("run", "missing argument 'ARM'; see `campaign run --help`"),
        ("run a b", "extra argument(s) (b)"),
        ("run a --js", "no such option: --js"),
        ("run a --set speed", "'speed' should be NAME=VALUE"),
        ("run a --key", "--key needs a value"),
        ("report a --output --json", "--output needs a value"),
        ("report a --format pdf", "'pdf' is not one of"),
        ("collect a", "missing option '--output'"),
        ("fit a --confirm 101", "a whole number up to 100"),
        ("fit a --settle nan", "'nan' should be a number of seconds"),
        ("compare a --fail-on-regression 1", "like 10%"),
        ("daemon --http 70000", "should be PORT or HOST:PORT"),
        ("guard --json -- true", "no such option: --json"),
    ],
)
def test_a_usage_error_names_its_cause(line, message):
    with pytest.raises(CampaignError, match=re.escape(message)):
        parsed(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("daemon --stop --detach", "--detach and --stop do not go together"),
        ("sweep s --cancel --cluster there", "--cluster and --cancel do not go together"),
        ("transcribe a --local --endpoint url", "--endpoint and --local do not go together"),
        ("fit a --confirm '[red]\x1b[2J'", "'[red]\\x1b[2J' should be"),
    ],
)
def test_a_usage_error_is_one_plain_line_and_exits_2(sim, line, message):
    result = sim.cli(*shlex.split(line))
    assert (result.code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_help_lists_every_command_under_its_task(sim):
    asked, bare = sim.cli("--help"), sim.cli()
    assert (asked.code, bare.code, bare.stdout, bare.stderr) == (0, 2, "", asked.stdout)
    for group in GROUPS:
        section = asked.stdout.split(f"\n{group.title}:\n")[1].split("\n\n")[0]
        assert tuple(re.findall(r"^  (\w+) +[A-Z]", section, re.MULTILINE)) == group.names


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_has_help(name, capsys):
    assert parse([name, "-h"])() == 0
    assert capsys.readouterr().out.startswith(f"Usage: campaign {name} [OPTIONS]")
    assert all(option.help or option.hidden for option in build_command(name, function_of(name)).params)


def test_help_to_a_reader_who_has_left_is_no_error(sim):
    command = [sys.executable, "-m", "campaign", "--help"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=sim.env) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", "asyncio psutil"),
        ("run --help", "asyncio psutil campaign.cli.commands.results"),
        ("rnu", "asyncio psutil"),
        ("guard -- true", "campaign.cli.commands.runs"),
    ],
)
def test_light_commands_load_nothing_heavy(sim, line, unwanted):
    program = "import sys; from campaign.cli.main import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", program, *line.split()]
    result = subprocess.run(command, cwd=sim.folder, env=sim.env, capture_output=True, text=True, check=True)
    loaded = set(result.stdout.splitlines()[-1].split())
    assert loaded & {"pydantic", "rich", "numpy", "httpx", *unwanted.split()} == set()
    assert "typer" in loaded
