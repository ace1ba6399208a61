"""`campaign`, with no trials after the cases, for benchmarks that are about the cases alone."""

import sys

from campaign.cli.main import main
from campaign.supervisor import run


async def no_trials(*_: object) -> None:
    pass


if __name__ == "__main__":
    run.run_trials = no_trials
    sys.exit(main())
