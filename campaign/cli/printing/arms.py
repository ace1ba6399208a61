"""What `arms` and `init` print."""

import shlex
import shutil
import textwrap
from collections import defaultdict

from campaign.arms.preflight import ListedArm
from campaign.arms.starter import SERVERS, NewArm
from campaign.cli.printing.matching import in_words, short_answer
from campaign.supervisor.qualified import Qualification
from campaign.views.terminal.output import Screen
from campaign.views.text import printable


def show_arms(screen: Screen, arms: list[ListedArm], qualifications: dict[str, Qualification]) -> None:
    """A table of the arms, and then each reason why some cannot run, once."""
    header, rows = ["Arm", "from", "can run", "description"], list(map(_row, arms))
    if qualifications:
        header.insert(-1, "qualified")
        for arm, row in zip(arms, rows, strict=True):
            row.insert(-1, short_answer(qualifications[arm.name]) if arm.name in qualifications else "")
    screen.table(header, rows)
    if qualifications:
        screen.line()
    for name, qualification in qualifications.items():
        screen.paragraph(f"{name}: {in_words(qualification)}")
    names_by_obstacle = defaultdict(list)
    for arm in arms:
        for obstacle in arm.obstacles:
            names_by_obstacle[obstacle].append(arm.name)
    if names_by_obstacle:
        screen.line()
        screen.line("Why not, on this host", style="dim")
    width = max(40, shutil.get_terminal_size().columns - 3)
    for obstacle, names in names_by_obstacle.items():
        screen.line(", ".join(names), style="bold")
        wrapped = textwrap.wrap(printable(obstacle), width, break_long_words=False, break_on_hyphens=False)
        for line in wrapped if screen.is_terminal else [obstacle]:
            screen.line(f"  {line}")


def _row(arm: ListedArm) -> list[str]:
    origin = "shipped" if arm.shipped else "local"
    return [arm.name, origin, "yes" if arm.can_run else "no", arm.description or ""]


def show_new_arm(screen: Screen, arm: NewArm, name: str, *, server_was_chosen: bool) -> None:
    """What was written, and the next steps. `name` is as the user typed it."""
    screen.field("Wrote", f"{arm.path}, from the {arm.server} template" if arm.server else arm.path, wrap=False)
    for file in arm.files:
        screen.field("", f"{file} was there already, and is kept" if file in arm.kept else file, wrap=False)
    if arm.hides_shipped:
        screen.field("Note", f"in this folder, it takes the place of the shipped {arm.path.stem}")
    if not server_was_chosen and arm.server == "openai":
        others = [server for server in SERVERS if server != arm.server]
        screen.field("Others", f"--server {', '.join(others)}; or --from URL, for a server that is running")
    if arm.to_edit:
        screen.field("Fill in", " and ".join(arm.to_edit))
    screen.field("Then", f"campaign check {shlex.quote(name)}", wrap=False)
    screen.field("", f"campaign run {shlex.quote(name)}", wrap=False)
