"""The list of commands, and the parsing of a command line into a call of one of them.

To add a command, write a typed function in its group's module under `commands/`, and add its name to `GROUPS`.
"""

import difflib
import importlib
import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from campaign._version import __version__
from campaign.cli.output import Output
from campaign.cli.parsing import build_command, summary_of
from campaign.support.errors import CampaignError
from campaign.support.outcomes import REFUSED


class CommandGroup(NamedTuple):
    title: str
    module: str  # in campaign.cli.commands
    names: tuple[str, ...]


GROUPS = (
    CommandGroup("Decide", "qualify", ("qualify",)),
    CommandGroup("Set up an arm", "arms", ("arms", "init", "check")),
    CommandGroup("Run an arm", "runs", ("run", "watch", "recover")),
    CommandGroup("Read results", "results", ("list", "show", "report", "compare", "playout")),
    CommandGroup("Check the speech", "speech", ("transcribe", "listen")),
    CommandGroup("Try other settings and sizes", "studies", ("remedy", "fit", "sweep", "size")),
    CommandGroup("Use a result", "sharing", ("export", "verify", "collect", "key")),
    CommandGroup("Queue runs", "queue", ("daemon", "submit", "status", "cancel", "pause", "resume")),
    CommandGroup("Guard memory", "guard", ("guard", "replay", "doctor")),
)
_MODULES = {name: group.module for group in GROUPS for name in group.names}
_FUNCTION_NAMES = {"list": "list_runs"}  # every other function has its command's name

_EPILOG = """\b
Start with:  campaign qualify piper-ljspeech   (needs the 'piper' and 'quality' extras)
Your own:    campaign init my-arm.toml

`campaign COMMAND --help` gives a command's options and exit statuses. Any command exits 2 on bad input."""


def parse(words: Sequence[str]) -> Callable[[], int]:
    """What the command line asks for, as a call that returns the exit status. A usage error raises CampaignError.

    The call is made outside typer, which has exit statuses of its own for Ctrl-C and for a closed pipe.
    """
    printed = io.StringIO()  # help, the version or completions
    try:
        with redirect_stdout(printed):
            result = root_command().main(list(words), prog_name="campaign", standalone_mode=False)
    except typer.TyperException as error:
        raise CampaignError(_usage_message(error, words)) from None
    except OSError as error:  # from --install-completion
        raise CampaignError(f"{error.filename}: {error.strerror}") from None
    except SystemExit as ended:  # how completion ends
        result = ended.code
    if callable(result):
        call: Callable[[], int] = result
        return call

    def print_and_exit() -> int:
        output = Output()
        (output.err if result == REFUSED else output.out).write(printed.getvalue())
        return int(result or 0)

    return print_and_exit


def _usage_message(error: typer.TyperException, words: Sequence[str]) -> str:
    sentence = error.format_message().rstrip(".")
    command = f"campaign {words[0]}" if words and words[0] in _MODULES else "campaign"
    return f"{sentence[:1].lower()}{sentence[1:]}; see `{command} --help`"


def root_command() -> "_LazyCommands":
    app = typer.Typer(
        cls=_LazyCommands,
        callback=_campaign,
        epilog=_EPILOG,
        invoke_without_command=True,
        rich_markup_mode=None,  # plain help: no Rich to load, and [remedy] stays text
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    root = typer.main.get_command(app)
    assert isinstance(root, _LazyCommands)
    return root


def _print_version(asked: bool) -> None:
    if asked:
        print(f"campaign {__version__}")
        raise typer.Exit


def _campaign(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Qualify one text-to-speech configuration, under a memory guard."""
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(REFUSED)


def function_of(name: str) -> Callable[..., int]:
    module = importlib.import_module(f"campaign.cli.commands.{_MODULES[name]}")
    function: Callable[..., int] = getattr(module, _FUNCTION_NAMES.get(name, name))
    return function


class _LazyCommands(TyperGroup):
    """Loads only the command that is asked for, and lists the commands by group."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> TyperCommand | None:
        return build_command(cmd_name, function_of(cmd_name)) if cmd_name in _MODULES else None

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            nearest = difflib.get_close_matches(args[0], _MODULES, n=1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else "`campaign --help` lists them"
            raise CampaignError(f"there is no command {args[0]!r}; {advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _MODULES))
        for group in GROUPS:
            with formatter.section(group.title):
                formatter.write_dl([(name.ljust(width), summary_of(function_of(name))) for name in group.names])
