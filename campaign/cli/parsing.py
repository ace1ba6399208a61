"""Turns a typed function into a typer command, and adds what typer's parser lacks."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from campaign.cli.options import KeyOverride

Function = TypeVar("Function", bound=Callable[..., int])


class Syntax(NamedTuple):
    """Where a command's line is parsed unlike the others'."""

    optional_values: Mapping[str, str] = {}  # options that may be given alone, and the value that each then has
    options_first: bool = False  # every word from the first argument on is an argument


def parsed_with(syntax: Syntax) -> Callable[[Function], Function]:
    """A decorator for a command's function."""

    def mark(function: Function) -> Function:
        vars(function)["syntax"] = syntax
        return function

    return mark


def summary_of(function: Callable[..., int]) -> str:
    """The first line of a command's docstring."""
    return (function.__doc__ or "").partition("\n")[0]


def build_command(name: str, function: Callable[..., int]) -> TyperCommand:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, cls=_Command, short_help=summary_of(function))(function)
    command = typer.main.get_command(app)
    assert isinstance(command, _Command)
    command.prepare(vars(function).get("syntax", Syntax()))
    return command


class _Command(TyperCommand):
    def prepare(self, syntax: Syntax) -> None:
        """Apply the syntax, and add the options that no function declares."""
        self._syntax = syntax
        self.allow_interspersed_args = not syntax.options_first
        names = [parameter.name for parameter in self.params]
        if "overrides" in names:
            about = "Leave a key of the arm out. May be repeated."
            unset = TyperOption(param_decls=["--unset"], multiple=True, metavar="KEY", help=about, expose_value=False)
            self.params.insert(names.index("overrides") + 1, unset)
        if "runs_dir" not in names:  # so that a script may pass it to every command
            self.params.append(TyperOption(param_decls=["--runs-dir"], hidden=True, expose_value=False))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the line is being completed, so it is not whole yet
            return super().parse_args(ctx, args)
        words = list(self._with_every_value(ctx, args))
        rest = super().parse_args(ctx, list(words))
        if "overrides" in ctx.params:
            ctx.params["overrides"] = self._overrides_in_order(ctx, words)
        return rest

    def _with_every_value(self, ctx: Any, args: list[str]) -> Iterator[str]:
        """Fill in optional values, and refuse a missing one, for which typer would take the next option."""
        options = [option for option in self.params if isinstance(option, TyperOption) and not option.is_flag]
        takes_a_value = {name for option in options for name in option.opts}
        words = list(args)
        while words:
            word = words.pop(0)
            yield word
            if word == "--" or (self._syntax.options_first and not word.startswith("-")):
                break
            if word not in takes_a_value:
                continue
            if words and not _is_an_option(words[0]):
                yield words.pop(0)
            elif word in self._syntax.optional_values:
                yield self._syntax.optional_values[word]
            else:
                ctx.fail(f"{word} needs a value")
        yield from words

    def _overrides_in_order(self, ctx: Any, words: list[str]) -> list[KeyOverride]:
        """Merge `--set` and `--unset` in the order in which they were typed, as the last word on a key counts."""
        values, _, order = self.make_parser(ctx).parse_args(words)
        unset = [KeyOverride(key, None) for key in values.get("unset", ())]
        given = {"overrides": iter(ctx.params["overrides"]), "unset": iter(unset)}
        return [next(given[option.name]) for option in order if option.name in given]

    def invoke(self, ctx: Any) -> Callable[[], int]:
        """Return the call without making it: see `app.parse`."""
        assert self.callback
        return partial(self.callback, **ctx.params)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Spell a required argument as the manual does, without typer's braces."""
        arguments = [argument for argument in self.params if isinstance(argument, TyperArgument)]
        return ["[OPTIONS]", *(argument.human_readable_name for argument in arguments)]


def _is_an_option(word: str) -> bool:
    return word == "-h" or (word.startswith("--") and " " not in word)
