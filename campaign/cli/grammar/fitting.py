"""`remedy` and `fit`."""

import argparse
import math

from campaign.cli.grammar.common import ARM, KEY, RUN, SET, SIGNERS, VAR, AddCommand, option, path

_MOST_CONFIRMATIONS = 100


def seconds(typed: str) -> float:
    try:
        if 0 <= (seconds := float(typed.removesuffix("s"))) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{typed!r} should be a number of seconds")


def _confirmations(typed: str) -> int:
    if not (typed.isdecimal() and int(typed) <= _MOST_CONFIRMATIONS):
        raise argparse.ArgumentTypeError(f"{typed!r} should be a whole number up to {_MOST_CONFIRMATIONS}")
    return int(typed)


SETTLE = (
    option("--settle", type=seconds, default=5.0, metavar="SECONDS", help="how long the host must be steady (5)"),
    option("--settle-limit", type=seconds, default=600.0, metavar="SECONDS", help="the longest wait for that (600)"),
)
_REMEDY = (
    option("--output", type=path, metavar="FILE", help="the new arm (default: beside the old, named by its value)"),
    option("--arm", metavar="ARM", help="the arm that ran, where it cannot be found"),
)
_FIT = (
    option("--confirm", type=_confirmations, default=0, metavar="N", help="repeat the run that fitted N more times"),
    option("--output", type=path, metavar="FILE", help="write the arm that fitted to this new file"),
)


def add_commands(command: AddCommand) -> None:
    command("remedy", "fitting.remedy", "write the arm to try after a resource stop", RUN, *_REMEDY, SET, SIGNERS, KEY)
    command("fit", "fitting.fit", "try an arm's [remedy] values until one fits", ARM, *_FIT, *SETTLE, VAR, SET, KEY)
