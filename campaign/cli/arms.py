"""`arms`."""

from argparse import Namespace

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import is_shipped, known_arms
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.views.terminal import Screen


def list_arms(arguments: Namespace, out: Screen, _: Screen) -> int:
    arms = []
    for name, path in sorted(known_arms().items()):
        try:
            description, error = read_arm(path).description, None
        except CampaignError as fault:
            description, error = None, str(fault)
        arms.append(
            {"name": name, "path": str(path), "shipped": is_shipped(path), "description": description, "error": error}
        )
    if arguments.json:
        out.write(pretty_json(arms))
    else:
        rows = [
            (arm["name"], "shipped" if arm["shipped"] else "local", arm["error"] or arm["description"] or "")
            for arm in arms
        ]
        out.table(("Arm", "from", "description"), rows)
    return 0
