"""The entry point: runs one command, and turns every way out of it into a message and an exit status."""

import sys
from collections.abc import Sequence

from campaign.cli.process import importing, repair_standard_streams
from campaign.support.errors import CampaignError, UnsealedRun
from campaign.support.outcomes import EXIT_CODES, REFUSED


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with importing():
            repair_standard_streams()
            from campaign.cli.app import parse

            command = parse(sys.argv[1:] if argv is None else argv)
        return command()
    except CampaignError as error:
        _complain(f"campaign: {error}")
        return EXIT_CODES["interrupted"] if isinstance(error, UnsealedRun) else REFUSED
    except KeyboardInterrupt:
        _complain("campaign: interrupted")
        return EXIT_CODES["interrupted"]
    except Exception:  # Python's own status for this is 1, which would read as "some cases failed"
        import traceback

        _complain(*traceback.format_exc().splitlines(), "campaign: this is a fault in campaign; please report it")
        return EXIT_CODES["interrupted"]


def _complain(*lines: str) -> None:
    from campaign.views.terminal.output import Screen

    screen = Screen(sys.stderr)
    for line in lines:
        screen.line(line)
