"""docs/reference/commands.md, generated from the commands' help. `make schemas` rewrites it."""

import re

from typer.core import TyperArgument

from campaign.cli.app import GROUPS, function_of
from campaign.cli.parsing import build_command

NOTICE = "<!-- Generated from the commands' help by `make schemas`. -->"
INTRODUCTION = """\
`campaign COMMAND --help` prints the same. Any command exits 2 on bad input, with one message, and so does one that
lacks its extra, which it names. Where no exit status is given, it is otherwise 0.

`campaign --install-completion` makes bash, zsh or fish complete commands, options, arms and runs.
`campaign --show-completion` prints that script instead."""
SHARED_BY = 3  # an argument or option that so many commands take is described once


def page():
    commands = {name: build_command(name, function_of(name)) for group in GROUPS for name in group.names}
    rows = {name: [row(one) for one in command.params if not one.hidden] for name, command in commands.items()}
    every_row = [one for own in rows.values() for one in own]
    shared = [one for one in dict.fromkeys(every_row) if every_row.count(one) >= SHARED_BY]
    lines = [NOTICE, "# Commands", "", INTRODUCTION, "", "| Task | Commands |", "| --- | --- |"]
    for group in GROUPS:
        links = ", ".join(f"[`{name}`](#campaign-{name})" for name in group.names)
        lines.append(f"| {group.title} | {links} |")
    lines += ["", "## Shared options", *table(shared)]
    for group in GROUPS:
        lines += ["", f"## {group.title}"]
        for name in group.names:
            lines += section(commands[name], rows[name], shared)
    return "\n".join(lines) + "\n"


def section(command, rows, shared):
    _, *paragraphs = command.help.split("\n\n")
    arguments = [argument.metavar for argument in command.params if isinstance(argument, TyperArgument)]
    options = [f"[{spelling}]" for spelling, meaning in rows if (spelling, meaning) in shared and spelling[0] == "-"]
    has_own_options = any(one[0].startswith("--") and one not in shared for one in rows)
    options = ["[OPTIONS]", *options] if has_own_options else options
    words = [*arguments, *options] if command.allow_interspersed_args else [*options, *arguments]
    lines = ["", f"### campaign {command.name}", "", command.short_help]
    lines += ["", f"    {' '.join(['campaign', command.name, *words])}"]
    lines += table([one for one in rows if one not in shared])
    for paragraph in paragraphs:
        lines += ["", markdown(paragraph)]
    return lines


def row(parameter):
    """How a parameter is typed, and what it means."""
    if isinstance(parameter, TyperArgument):
        return parameter.metavar.removesuffix("..."), parameter.help
    spelling = " ".join(filter(None, (*parameter.opts, parameter.metavar)))
    meaning = parameter.help
    if parameter.required:
        meaning += " Required."
    elif parameter.show_default and parameter.default not in (None, False):
        meaning += f" Default: {str(parameter.default).removesuffix('.0')}."
    return spelling, meaning


def table(rows):
    if not rows:
        return []
    return ["", "| Option | Meaning |", "| --- | --- |", *(f"| `{name}` | {markdown(text)} |" for name, text in rows)]


def markdown(text):
    """Set options, and whatever else Markdown could misread, as code."""
    literal = r"""`[^`]*`|"[^"]*"|--[a-z][a-z-]*|\$\w+|\S*[\[{]\S*[\]}]|\S*://\S*\w"""
    return re.sub(literal, lambda found: f"`{found[0].strip('`')}`", text)
