"""The arguments and options that several commands take, and the parsers of their values."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, BadParameter, Context, Option

from campaign.support.errors import CampaignError

RUNS_DIR = Path("runs")
SETTLE_S = 5.0
SETTLE_LIMIT_S = 600.0


class KeyOverride(NamedTuple):
    """`--set KEY=VALUE`, or `--unset KEY`, which has None for its value."""

    key: str
    value: str | None


class Variable(NamedTuple):
    """`--var NAME=VALUE`."""

    name: str
    value: str


class PageAddress(NamedTuple):
    """Where a web page is served."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(typed))


def parse_seconds(typed: str | float) -> float:
    try:
        seconds = float(str(typed).removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise BadParameter(f"{typed!r} should be a number of seconds")
    return seconds


def parse_margin(typed: str) -> float:
    """A share, from `10%`, `10` or `0.1`. A bare 1 could mean either, so it is refused."""
    text = typed.strip().replace(",", ".")
    is_percent = text.endswith("%")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (number == 1 and not is_percent):
        raise BadParameter(f"{typed!r} should be a share of the control's figure, like 10%")
    return number / 100 if is_percent or number > 1 else number


def parse_address(typed: str) -> PageAddress:
    host, _, port = typed.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise BadParameter(f"{typed!r} should be PORT or HOST:PORT, like 127.0.0.1:8765")
    return PageAddress(host.strip("[]") or "127.0.0.1", int(port))


def _parse_variable(typed: str) -> Variable:
    name, equals, value = typed.partition("=")
    if not equals:
        raise BadParameter(f"{typed!r} should be NAME=VALUE")
    return Variable(name, value)


def _parse_override(typed: str) -> KeyOverride:
    return KeyOverride(*_parse_variable(typed))


def require_at_most_one(options: Mapping[str, object]) -> None:
    """Refuse options that exclude each other. Each comes with its value, which is None or False if it was not given."""
    given = [name for name, value in options.items() if value not in (None, False)]
    if len(given) > 1:
        raise CampaignError(f"{' and '.join(given)} do not go together; choose one")


def complete_arms() -> list[str]:
    from campaign.arms.catalog import known_arms

    return _plain([*known_arms(), *(path.name for path in Path().glob("*.toml"))])


def complete_runs(context: Context) -> list[str]:
    from campaign.evidence.runs import runs_in

    try:
        runs = runs_in(context.params.get("runs_dir") or RUNS_DIR)
    except CampaignError:
        return []
    return _plain(["latest", *(run.arm for run in runs if run.arm), *(run.folder.name for run in runs)])


def _plain(names: Iterable[str]) -> list[str]:
    """Only names that need no quoting: the shell evaluates what it is offered, and a run may be someone else's."""
    return [name for name in dict.fromkeys(names) if re.fullmatch(r"\w[\w.+-]*", name)]


_AN_ARM = "A name from `campaign arms`, or a path to a .toml."
_A_RUN = "A run's folder, zip or id; an arm's name, for its newest run; or latest."

ArmArgument = Annotated[str, Argument(metavar="ARM", help=_AN_ARM, autocompletion=complete_arms)]
ArmArguments = Annotated[list[str], Argument(metavar="ARM...", help=_AN_ARM, autocompletion=complete_arms)]
RunArgument = Annotated[str, Argument(metavar="RUN", help=_A_RUN, autocompletion=complete_runs)]
RunArguments = Annotated[list[str], Argument(metavar="RUN...", help=_A_RUN, autocompletion=complete_runs)]

# Its parameter must be called `overrides`: `parsing` adds `--unset` beside it, and merges the two.
SetOption = Annotated[
    list[KeyOverride],
    Option(
        "--set",
        parser=_parse_override,
        default_factory=list,
        show_default=False,
        metavar="KEY=VALUE",
        help="Override a key of the arm, like request.body.speed=1.2. May be repeated.",
    ),
]
VarOption = Annotated[
    list[Variable],
    Option(
        "--var",
        parser=_parse_variable,
        default_factory=list,
        show_default=False,
        metavar="NAME=VALUE",
        help="Fill {vars.NAME} in the arm. May be repeated.",
    ),
]
KeyOption = Annotated[
    Path | None,
    Option("--key", parser=parse_path, metavar="FILE", help="An OpenSSH Ed25519 private key to use as this machine's."),
]
NoAudioOption = Annotated[bool, Option("--no-audio", help="Leave the clips, and their texts, out of the report.")]
SignersOption = Annotated[
    Path | None,
    Option("--signers", parser=parse_path, metavar="FILE", help="An OpenSSH allowed-signers file of keys to trust."),
]
SettleOption = Annotated[
    float,
    Option(
        "--settle",
        parser=parse_seconds,
        metavar="SECONDS",
        help="How long swap and free memory must be steady before each run.",
    ),
]
SettleLimitOption = Annotated[
    float,
    Option(
        "--settle-limit",
        parser=parse_seconds,
        metavar="SECONDS",
        help="The longest wait for that, after which the run starts anyway.",
    ),
]
RunsDirOption = Annotated[Path, Option("--runs-dir", parser=parse_path, metavar="DIR", help="Where runs are kept.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
