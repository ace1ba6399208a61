"""The HTML report, and the templates that it shares with the web page."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from campaign._version import __version__
from campaign.comparison.model import Comparison
from campaign.views.html.capacity_chart import capacity_plots
from campaign.views.html.memory_chart import memory_chart
from campaign.views.html.timeline_chart import timeline_chart
from campaign.views.model import capacity, performance, speech, trials, verdict
from campaign.views.model.run import RunView
from campaign.views.text import COMMAND, moment, printable, sentence, tone_of


def stylesheet() -> str:
    return (files("campaign.views.html") / "templates" / "style.css").read_text(encoding="utf-8")


def environment(*more_packages: str) -> Environment:
    """The templates. They escape every value, and spell out control characters that could hide or reorder text."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in ("campaign.views.html", *more_packages)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(verdict=verdict, performance=performance, speech=speech, version=__version__)
    templates.globals.update(memory_chart=memory_chart, timeline_chart=timeline_chart)
    templates.globals.update(trials=trials, capacity=capacity, capacity_plots=capacity_plots)
    templates.filters.update(tone=tone_of, sentence=sentence, moment=moment, commands=COMMAND.split)
    return templates


@cache
def compiled_templates() -> Environment:
    """The report's templates. Compiling takes longer than rendering, so a caller who is waiting can do it early."""
    templates = environment()
    for name in ("report.html", "parts.html", "speech.html", "capacity.html"):
        templates.get_template(name)
    return templates


def html_report(
    runs: Sequence[tuple[RunView, verdict.Custody]], *, written_at: str, comparisons: Sequence[Comparison] = ()
) -> str:
    """One page that needs no other file."""
    style = stylesheet()
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    frame = {"written_at": written_at, "style": Markup(style), "style_hash": style_hash}
    compared = [_compared(comparison) for comparison in comparisons]
    return compiled_templates().get_template("report.html").render(frame, runs=runs, comparisons=compared) + "\n"


def _compared(comparison: Comparison) -> tuple[Any, Any]:
    """A comparison's tables and chart. They load late, as one run has no use for the statistics."""
    from campaign.views.html.comparison_chart import trade_off
    from campaign.views.model.comparison import comparison_view

    return comparison_view(comparison), trade_off(comparison)
