"""A comparison on a terminal."""

from campaign.comparison.model import Comparison, RegressionCheck
from campaign.comparison.qualification import Recommendation
from campaign.views.model.comparison import CHANGE_HEADER, comparison_view
from campaign.views.terminal.output import Screen
from campaign.views.text import Fact


def show_comparison(screen: Screen, comparison: Comparison, recommendation: Recommendation | None = None) -> None:
    """Prints the answer, which is the check for a regression if one was asked for, and then the figures."""
    view = comparison_view(comparison)
    if comparison.regression_check:
        _show_check(screen, comparison.regression_check)
    elif recommendation:
        screen.field("Answer", recommendation.headline)
        screen.field("Because", recommendation.reason)
        screen.line()
    screen.table(view.header, [row.cells for row in view.rows])
    screen.paragraph(view.legend, style="dim")
    for row in view.rows:
        if row.changes:
            screen.line()
            screen.line(f"{row.entry.name} against {comparison.control}", style="bold")
            screen.table(CHANGE_HEADER, [change.cells for change in row.changes], spare=1)
            screen.paragraph(" ".join(row.notes), style="dim")
    remarks = [Fact("Not ranked", f"{row.entry.name}: {words}") for row in view.rows for words in row.stops]
    remarks += [Fact("Warning", words) for words in comparison.warnings]
    remarks += [Fact("Note", words) for words in view.caveats]
    if remarks:
        screen.line()
    screen.facts(remarks)


def _show_check(screen: Screen, check: RegressionCheck) -> None:
    margin = f"{100 * check.margin:g}%"
    meaning = {
        "pass": f"no figure is clearly worse than the control's by more than {margin}",
        "fail": f"worse than the control, at a margin of {margin}",
        "not_evaluated": "what cannot be judged does not pass",
    }
    screen.field("Regression", meaning[check.status], status=check.status)
    for words in (*check.regressions, *check.unknown, *(f"not judged: {words}" for words in check.not_judged)):
        screen.field("", words, mark="- ")
    screen.line()
