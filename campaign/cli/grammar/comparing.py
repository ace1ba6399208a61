"""`compare`."""

import argparse
import math

from campaign.cli.grammar.common import KEY, SIGNERS, AddCommand, option


def _margin(typed: str) -> float:
    words = typed.strip().replace(",", ".")
    try:
        number = float(words.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (number == 1 and not words.endswith("%")):
        raise argparse.ArgumentTypeError(f"{typed!r} should be a share of the control's figure, like 10%")
    return number / 100 if words.endswith("%") or number > 1 else number


_CONTROL = option(
    "--control",
    action="append",
    default=[],
    metavar="RUN",
    help="an arm's name for all its runs here, or a run; may be repeated (default: the first that completed)",
)


def add_commands(command: AddCommand) -> None:
    command(
        "compare",
        "compare.compare",
        "verify runs, and set them side by side against a control",
        option("runs", nargs="+", metavar="RUN", help="a run's folder, zip or id; an arm's name; or latest"),
        _CONTROL,
        option(
            "--fail-on-regression",
            type=_margin,
            metavar="MARGIN",
            help="exit 1 if a figure is worse than the control's by more than this, like 10%%, or cannot be judged",
        ),
        SIGNERS,
        KEY,
    )
