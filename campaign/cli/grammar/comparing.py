"""`compare`."""

from campaign.cli.grammar.common import AddCommand


def add_commands(command: AddCommand) -> None:
    pass
