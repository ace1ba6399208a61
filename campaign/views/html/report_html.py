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
from campaign.views.html.report_chart import chart_of
from campaign.views.html.timeline_chart import timeline_chart
from campaign.views.model import playout_words, report_cases, speech_words, standing
from campaign.views.model import report_summary as summary
from campaign.views.model.phrases import sentence
from campaign.views.model.report_facts import RunFacts
from campaign.views.terminal.output import COMMAND, printable


def stylesheet() -> str:
    return (files("campaign.views.html") / "templates" / "style.css").read_text(encoding="utf-8")


def environment(*more_packages: str) -> Environment:
    """Escapes every value, and spells out the control characters that could hide or reorder text."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in ("campaign.views.html", *more_packages)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(summary=summary, report_cases=report_cases, standing=standing, version=__version__)
    templates.globals.update(playout_words=playout_words, speech_words=speech_words)
    templates.globals.update(chart_of=chart_of, timeline_chart=timeline_chart)
    templates.filters.update(tone=summary.tone_of, sentence=sentence, moment=summary.moment, commands=COMMAND.split)
    return templates


@cache
def compiled_templates() -> Environment:
    """Compiling takes longer than rendering, so a caller who has to wait for something else can do it early."""
    templates = environment()
    for name in ("report.html", "parts.html", "speech.html"):
        templates.get_template(name)
    return templates


def html_report(
    runs: Sequence[tuple[RunFacts, summary.Custody]], *, written_at: str, comparisons: Sequence[Comparison] = ()
) -> str:
    style = stylesheet()
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    frame = {"written_at": written_at, "style": Markup(style), "style_hash": style_hash}
    compared = [_compared(comparison) for comparison in comparisons]
    return compiled_templates().get_template("report.html").render(frame, runs=runs, comparisons=compared) + "\n"


def _compared(comparison: Comparison) -> tuple[Any, Any]:
    """Loaded late, as one run has no use for the statistics."""
    from campaign.views.html.comparison_chart import trade_off
    from campaign.views.model.comparison import comparison_view

    return comparison_view(comparison), trade_off(comparison)
