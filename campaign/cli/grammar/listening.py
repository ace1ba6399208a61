"""`listen`."""

from campaign.cli.grammar.common import KEY, RUN, SIGNERS, AddCommand, address, option


def add_commands(command: AddCommand) -> None:
    names = {"action": "append", "default": [], "metavar": "NAME"}
    command(
        "listen",
        "listen.listen",
        "review a run's flagged clips, and hold its blind test against the control",
        RUN,
        option("--listener", **names, help="wait for this listener's votes; the name is published with the run"),
        option("--excuse", **names, help="stop waiting for this listener; the votes that they gave still count"),
        option("--flags-only", action="store_true", help="leave the blind test for later"),
        option("--restart", action="store_true", help="abandon an unfinished blind test, which the assessment states"),
        option("--http", default="0", type=address, metavar="[HOST:]PORT", help="(default: 127.0.0.1, a free port)"),
        SIGNERS,
        KEY,
    )
