"""Commands and their options. `handler` names the function, in this package, that carries each out."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from campaign._version import __version__
from campaign.cli.grammar import comparing, fitting, listening, sweeping, transcribing
from campaign.cli.grammar.common import ARM, KEY, RUN, SET, SIGNERS, VAR, Option, Parser, address, option, path
from monitors.gates import ALL_GATES, DEFAULT_LIMITS, Gate

_EPILOG = """\
Start with:  campaign run piper-ljspeech   (needs the 'piper' extra)
Your own:    campaign init my-arm.toml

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

    command("run", "running.run", "run an arm under guard and sign its assessment", ARM, SET, VAR, KEY)
    command("arms", "arms.list_arms", "list the arms")
    command("init", "init.init", "write a commented arm of your own, from a template", *_INIT)
    command("check", "check.check", "validate an arm and show its frozen form", ARM, SET, VAR)
    command("list", "reading.list_runs", "list the runs so far")
    command("show", "reading.show", "show a run's verdict", RUN, _CASE)
    command("watch", "watching.watch", "follow a run's trace live, or replay a finished one", *_WATCH)
    command("verify", "custody.verify", "check a run's signature, signer, evidence and verdict", RUN, *_VERIFY, KEY)
    command("collect", "custody.collect", "copy out the signed assessment, or the whole run", RUN, *_COLLECT)
    command("report", "report.report", "write runs up as a page, Markdown or CSV", *_REPORT, KEY)
    command("key", "custody.key", "print this machine's allowed-signers line", KEY)
    command("replay", "reading.replay", "apply gates to a recorded trace", _TRACE, _gates)
    command("playout", "playout.playout", "recompute the timing figures of a chunk record", *_PLAYOUT)
    for group in (transcribing, listening, comparing, fitting, sweeping):
        group.add_commands(command)
    command("guard", "guarding.guard", "run any command under the guard", _gates, *_GUARD)
    command("recover", "running.recover", "clean up after runs that were cut off, and seal them")
    command("doctor", "guarding.doctor", "say which gates can fire on this host")
    command("daemon", "daemon.daemon", "keep a queue of runs, and serve its page", _daemon_options, KEY)
    command("submit", "submitting.submit", "freeze arms and queue them, now or on a schedule", *_SUBMIT, SET, VAR, KEY)
    command("status", "queueing.status", "show the running job, the queue and the schedules")
    command("cancel", "queueing.cancel", "cancel a job or a schedule", _ID)
    command("pause", "queueing.pause", "start no more jobs")
    command("resume", "queueing.resume", "start jobs again")
    return parser


def limits_from(arguments: argparse.Namespace) -> dict[str, float]:
    return {name: limit for name in ALL_GATES if (limit := getattr(arguments, name)) is not None}


def _limit(gate: Gate) -> Callable[[str], float | None]:
    def parse(typed: str) -> float | None:
        try:
            return gate.parse(typed)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _gates(parser: Parser) -> None:
    for name, gate in ALL_GATES.items():
        default = DEFAULT_LIMITS.get(name)
        shown = "off" if default is None else gate.show(default).replace("%", "%%")
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=_limit(gate),
            default=default,
            metavar="PERCENT" if gate.is_percent else "SIZE",
            help=f"limit on {gate.label}, or off (default: {shown})",
        )


def _seconds(typed: str) -> float:
    if not typed.removesuffix("s").replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{typed!r} should be a number of seconds")
    return float(typed.removesuffix("s"))


def _daemon_options(parser: Parser) -> None:
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_mode("--detach", action="store_true", help="go on in the background, after this terminal closes")
    add_mode("--stop", action="store_true", help="stop the daemon; a running job goes on")
    native = "launchd" if sys.platform == "darwin" else "systemd"
    add_mode("--print-unit", nargs="?", const=native, choices=("systemd", "launchd"), help="print a service definition")
    add("--http", nargs="?", const="8765", type=address, metavar="[HOST:]PORT", help="serve the page (127.0.0.1:8765)")
    add("--settle", type=_seconds, default=5.0, metavar="SECONDS", help="how long the host must be steady (default: 5)")
    add("--settle-limit", type=_seconds, default=600.0, metavar="SECONDS", help="the longest wait for that (600)")


_INIT = (
    option("name", metavar="NAME", help="goes to configs/arms/NAME.toml, where `run NAME` finds it; or a .toml path"),
    option(
        "--server",
        metavar="KIND",
        help="openai (the default: any command), running (a URL), piper, speaches, kokoro, mlx-audio, vllm-omni or "
        "faster-cosyvoice",
    ),
)
_CASE = option("--case", metavar="ID", help="one case: its chunks against the playback clock, and its flags")
_ID = option("id", metavar="ID", help="like job-12 or schedule-3")
_SUBMIT = (
    option("arms", nargs="+", metavar="ARM", help="names from `campaign arms`, or paths to .toml files"),
    option("--at", metavar="TIME", help='like 22:30, "2031-03-14 22:30" or +2h'),
    option("--every", metavar="SPAN", help="like 30m, 6h or 1d; first after one span, or at --at"),
    option("--cron", metavar="LINE", help='five fields, like "0 3 * * 1"'),
    option("--timezone", metavar="ZONE", help="for --at and --cron (default: this host's)"),
    option("--wait", action="store_true", help="follow the run, and exit as `run` would"),
)
_TRACE = option("trace", metavar="TRACE", help="a trace file, or a run")
_PLAYOUT = (
    option("file", type=path, metavar="FILE", help="a JSON record with chunks, a list of them, or a run"),
    option("--sample-rate", type=int, metavar="HZ", help="for a record that states none"),
)
_JSON = option("--json", action="store_true", help="print one JSON document")
_RUNS_DIR = option("--runs-dir", type=path, default=Path("runs"), metavar="DIR", help="where runs are (default: runs)")
_WATCH = (
    option("run", metavar="RUN", nargs="?", help="a run's folder or id, or an arm (default: running, else latest)"),
    option("--jsonl", action="store_true", help="stream the trace's rows until the run ends"),
)
_VERIFY = (
    SIGNERS,
    option("--allow-withheld", action="store_true", help="check a public copy, which lacks the logs and names"),
    option("--signature-only", action="store_true", help="check who signed, and neither evidence nor verdict"),
)
_REPORT = (
    option("runs", nargs="+", metavar="RUN", help="a run's folder, zip, assessment or id; an arm's name; or latest"),
    option("--output", type=path, metavar="FILE", help="a .html, .md or .csv (default: stdout, except for html)"),
    option("--format", choices=("html", "markdown", "csv"), help="default: by the file's suffix"),
    SIGNERS,
)
_COLLECT = (
    option("--output", type=path, required=True, metavar="PATH", help="a folder for the signed pair, or a .zip"),
    option("--public", action="store_true", help="withhold the logs, and answers that were not audio"),
)
_GUARD = (
    option("--trace", type=path, metavar="FILE", help="where to write the trace (default: a new file among the runs)"),
    option("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program and its arguments"),
)
