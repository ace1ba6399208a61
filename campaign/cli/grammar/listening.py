"""`listen`."""

from campaign.cli.grammar.common import KEY, RUN, SIGNERS, AddCommand, address, option


def add_commands(command: AddCommand) -> None:
    names = {"action": "append", "default": [], "metavar": "NAME"}
    command(
        "listen",
        "listen.listen",
        "review a run's clips, flagged or not, and hold its blind test against the control",
        RUN,
        option("--listener", **names, help="wait for this listener's votes and verdicts"),
        option("--excuse", **names, help="stop waiting for this listener; their votes and defects still count"),
        option("--drop", **names, help="leave this name's votes out, which the assessment states; never its defects"),
        option("--flags-only", action="store_true", help="leave the blind test for later"),
        option("--restart", action="store_true", help="abandon an unfinished blind test, which the assessment states"),
        option("--all-clips", action="store_true", help="serve every clip, even if nothing waits for a listener"),
        option("--http", default="0", type=address, metavar="[HOST:]PORT", help="(default: 127.0.0.1, a free port)"),
        SIGNERS,
        KEY,
    )
