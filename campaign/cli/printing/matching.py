"""What `check` and `arms` print of a run that an arm is held against."""

from typing import TYPE_CHECKING

from campaign.cli.output import show_lines
from campaign.supervisor.qualified import Qualification
from campaign.support.validation import first_few
from campaign.views.terminal.output import Screen

if TYPE_CHECKING:
    from campaign.supervisor.matching import RunCheck


def show_run_check(screen: Screen, checked: "RunCheck") -> None:
    answer = "yes" if checked.matches else "no" if checked.differences else "unknown"
    screen.field("Matches", "", status=answer)
    screen.field("Run", checked.run_id, status=checked.status)
    show_lines(screen, "Overturned", filter(None, [checked.overturned]))
    show_lines(screen, "Differs", checked.differences)
    show_lines(screen, "Unknown", checked.unknown)
    show_lines(screen, "Note", checked.notes)


def show_qualification(screen: Screen, qualification: Qualification) -> None:
    screen.field("Qualified", in_words(qualification), status=short_answer(qualification))


def short_answer(qualification: Qualification) -> str:
    return "yes" if qualification.status == "qualified" else qualification.status


def in_words(qualification: Qualification) -> str:
    if not qualification.reasons:
        return f"{qualification.run_id} is promotable, and its files and packages are still installed"
    return f"{qualification.run_id} was promotable, but {first_few(qualification.reasons, 3)}"
