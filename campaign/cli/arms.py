"""`arms`."""

import shutil
import textwrap
from pathlib import Path
from typing import Any

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import is_shipped, known_arms
from campaign.arms.preflight import why_it_cannot_run
from campaign.cli.output import Output
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.views.terminal.output import printable


def list_arms(output: Output) -> None:
    out = output.out
    arms = [_entry(name, path) for name, path in sorted(known_arms().items())]
    if output.as_json:
        out.write(pretty_json(arms))
        return
    out.table(("Arm", "from", "can run", "description"), map(_row, arms))
    names_by_obstacle: dict[str, list[str]] = {}
    for arm in arms:
        for obstacle in arm["obstacles"]:
            names_by_obstacle.setdefault(obstacle, []).append(arm["name"])
    if names_by_obstacle:
        out.line()
        out.line("Why not, on this host", style="dim")
    width = max(40, shutil.get_terminal_size().columns - 3)
    for obstacle, names in names_by_obstacle.items():
        out.line(", ".join(names), style="bold")
        wrapped = textwrap.wrap(printable(obstacle), width, break_long_words=False, break_on_hyphens=False)
        for line in wrapped if out.is_terminal else [obstacle]:
            out.line(f"  {line}")


def _entry(name: str, path: Path) -> dict[str, Any]:
    try:
        description, error = read_arm(path).description, None
    except CampaignError as fault:
        description, error = None, str(fault)
    found = [error] if error else why_it_cannot_run(path)
    return {
        "name": name,
        "path": str(path),
        "shipped": is_shipped(path),
        "description": description,
        "error": error,
        "can_run": not found,
        "obstacles": found,
    }


def _row(arm: dict[str, Any]) -> tuple[str, ...]:
    origin = "shipped" if arm["shipped"] else "local"
    return arm["name"], origin, "yes" if arm["can_run"] else "no", arm["description"] or ""
