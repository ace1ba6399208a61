"""A run's cases in summary: latency by category, and those that failed."""

from typing import NamedTuple

from campaign.views.model.case_line import CaseLine
from campaign.views.model.phrases import FIGURES
from campaign.views.model.report_facts import RunFacts

_MOST_FAILURES = 100
SPEED = (FIGURES["ttfa_ms"], FIGURES["total_s"], FIGURES["rtf"])


class Category(NamedTuple):
    name: str
    cases: int | None
    medians: list[float | None]  # in the order of SPEED
    slowest: list[float | None]


class Failures(NamedTuple):
    listed: list[CaseLine]
    unlisted: int
    never_sent: list[CaseLine]


def categories_of(run: RunFacts) -> list[Category]:
    """Those in which a case succeeded."""
    by_category = run.assessment["performance"]["by_category"]
    categories = [
        Category(
            name,
            None if (count := by_category[name]["total_s"]["n"].number) is None else int(count),
            [by_category[name][figure.key]["median"].number for figure in SPEED],
            [by_category[name][figure.key]["max"].number for figure in SPEED],
        )
        for name in (by_category.value if isinstance(by_category.value, dict) else ())
    ]
    return sorted((category for category in categories if category.cases != 0), key=lambda c: c.medians[0] or 0)


def failures_of(run: RunFacts) -> Failures:
    failed = run.failures()
    sent = [case for case in failed if case.failure_kind != "not_run"]
    never_sent = [case for case in failed if case.failure_kind == "not_run" and case.phase != "cold"]
    return Failures(sent[:_MOST_FAILURES], max(0, len(sent) - _MOST_FAILURES), never_sent)
