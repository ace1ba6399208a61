"""The process behind `campaign.run`: a JSON request on its input, a JSON answer on its output."""

import json
import sys
from pathlib import Path

from campaign.arms.resolve import resolve_arm
from campaign.supervisor.run import run_arm
from campaign.support.errors import CampaignError


def main() -> None:
    request = json.load(sys.stdin)
    try:
        folder = run_arm(
            resolve_arm(request["arm"], request["variables"], request.get("overrides")),
            runs_dir=Path(request["runs_dir"]),
            key=Path(request["key"]) if request["key"] else None,
            tell=lambda _: None,
            on_start=lambda _: None,
        )
        print(json.dumps({"folder": str(folder)}))
    except CampaignError as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main()
