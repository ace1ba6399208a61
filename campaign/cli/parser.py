"""Commands and their options. `handler` names the function, in this package, that carries each out."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from campaign._version import __version__
from monitors.gates import DEFAULT_LIMITS, GATES, Gate

Parser = argparse.ArgumentParser
Option = Callable[[Parser], object]

_EPILOG = """\
Start with:  campaign run piper-ljspeech

Exit status of run: 0 complete, 1 some cases failed, 2 no run was made,
3 a gate was breached, 4 the server failed, 5 interrupted."""


def build_parser() -> Parser:
    parser = Parser(
        prog="campaign",
        description="Qualify one text-to-speech configuration, under a memory guard.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"campaign {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, *options: Option) -> None:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        for add in (*options, _RUNS_DIR, *(() if name == "guard" else (_JSON,))):
            add(sub)

    command("run", "running.run", "run an arm under guard and sign its assessment", _ARM, _VAR, _KEY)
    command("arms", "arms.list_arms", "list the arms")
    command("check", "arms.check", "validate an arm and show its frozen form", _ARM, _VAR)
    command("list", "reading.list_runs", "list the runs so far")
    command("show", "reading.show", "show a run's verdict", _RUN)
    command("verify", "custody.verify", "check a run's signature, signer, evidence and verdict", _RUN, *_VERIFY, _KEY)
    command("collect", "custody.collect", "copy out the signed assessment, or the whole run", _RUN, *_COLLECT)
    command("key", "custody.key", "print this machine's allowed-signers line", _KEY)
    command("replay", "reading.replay", "apply gates to a recorded trace", _TRACE, _gates)
    command("guard", "guarding.guard", "run any command under the guard", _gates, *_GUARD)
    command("recover", "running.recover", "clean up after runs that were cut off, and seal them")
    command("doctor", "guarding.doctor", "say which gates can fire on this host")
    return parser


def limits_from(arguments: argparse.Namespace) -> dict[str, float]:
    return {name: limit for name in GATES if (limit := getattr(arguments, name)) is not None}


def _option(*names: str, **settings: Any) -> Option:
    return lambda parser: parser.add_argument(*names, **settings)


def _path(typed: str) -> Path:
    return Path(os.path.expanduser(typed))


def _assignment(typed: str) -> tuple[str, str]:
    name, equals, value = typed.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{typed!r} should be NAME=VALUE")
    return name, value


def _limit(gate: Gate) -> Callable[[str], float | None]:
    def parse(typed: str) -> float | None:
        try:
            return gate.parse(typed)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _gates(parser: Parser) -> None:
    for name, gate in GATES.items():
        default = DEFAULT_LIMITS.get(name)
        shown = "off" if default is None else gate.show(default).replace("%", "%%")
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=_limit(gate),
            default=default,
            metavar="PERCENT" if gate.is_floor else "SIZE",
            help=f"limit on {gate.label}, or off (default: {shown})",
        )


_ARM = _option("arm", metavar="ARM", help="a name from `campaign arms`, or a path to a .toml")
_RUN = _option("run", metavar="RUN", help="a run's folder, zip or id; an arm's name; or latest")
_TRACE = _option("trace", metavar="TRACE", help="a trace file, or a run")
_JSON = _option("--json", action="store_true", help="print one JSON document")
_RUNS_DIR = _option(
    "--runs-dir", type=_path, default=Path("runs"), metavar="DIR", help="where runs are (default: runs)"
)
_VAR = _option("--var", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help="fill {vars.NAME}")
_KEY = _option("--key", type=_path, metavar="FILE", help="an OpenSSH Ed25519 private key to use as this machine's")
_VERIFY = (
    _option("--signers", type=_path, metavar="FILE", help="an OpenSSH allowed-signers file of keys to trust"),
    _option("--allow-withheld", action="store_true", help="check what is there, and list what is not"),
)
_COLLECT = (
    _option("--output", type=_path, required=True, metavar="PATH", help="a folder for the signed pair, or a .zip"),
    _option("--public", action="store_true", help="withhold the logs, and answers that were not audio"),
)
_GUARD = (
    _option(
        "--trace", type=_path, metavar="FILE", help="where to write the trace (default: a new file among the runs)"
    ),
    _option("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program and its arguments"),
)
