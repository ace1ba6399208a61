"""The HTML report, and the templates that it shares with the web page."""

import base64
import hashlib
import re
import unicodedata
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from campaign._version import __version__
from campaign.comparison.model import Comparison
from campaign.views.html.audio import BARS, Playlist, playlist_of
from campaign.views.html.capacity_chart import capacity_plots
from campaign.views.html.comparison_chart import TradeOff, trade_off
from campaign.views.html.memory_chart import memory_chart
from campaign.views.html.timeline_chart import timeline_chart
from campaign.views.model import advice, capacity, figures, performance, speech, trials, verdict
from campaign.views.model.clips import speakers_of, spoken_texts
from campaign.views.model.comparison import ComparisonView, comparison_view
from campaign.views.model.decision import Decision, Report, decision_of, occasion_of
from campaign.views.text import COMMAND, counted, moment, printable, sentence, tone_of

_QUOTED = re.compile(r'("[^"]+")')


class Inlined(NamedTuple):
    """A style or a script, with the hash that lets it through the page's content security policy."""

    content: Markup
    digest: Markup

    @classmethod
    def of(cls, content: str) -> "Inlined":
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        return cls(Markup(content), Markup(f"sha256-{digest}"))


def stylesheet(name: str = "style.css") -> str:
    return (files("campaign.views.html") / "templates" / name).read_text(encoding="utf-8")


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
    templates.globals.update(advice=advice, figures=figures, counted=counted, bars=BARS)
    templates.filters.update(tone=tone_of, sentence=sentence, moment=moment, commands=COMMAND.split)
    templates.filters.update(quotes=_QUOTED.split, direction=_direction, truncate=_truncated)
    return templates


def _direction(text: str) -> str:
    """The way that most of the text's letters run. A browser would go by the first alone."""
    kinds = Counter(map(unicodedata.bidirectional, text))
    return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"


def _truncated(text: str, length: int) -> str:
    """Cuts by characters. Jinja's own filter goes back to a space, which some scripts hardly have."""
    return text if len(text) <= length else f"{text[: length - 1]}\u2026"


@cache
def compiled_templates() -> Environment:
    """The report's templates. Compiling takes longer than rendering, so a caller who is waiting can do it early."""
    templates = environment()
    for name in ("report.html", "parts.html", "speech.html", "capacity.html", "decision.html", "clips.html"):
        templates.get_template(name)
    return templates


def html_report(report: Report) -> str:
    """One page that needs no other file."""
    decision = decision_of(report)
    playlist, omissions = _clips(report, decision) if report.audio else (Playlist([], 0, 0, 0), [])
    needs_script = playlist.texts or not report.is_of_one_run
    subject, occasion = occasion_of(report, decision)
    page = (
        compiled_templates()
        .get_template("report.html")
        .render(
            report=report,
            subject=subject,
            occasion=occasion,
            decision=decision,
            playlist=playlist,
            omissions=omissions,
            comparisons=list(map(compared, report.comparisons)),
            anchor_of={run: f"run-{number}" for number, (run, _) in enumerate(report.runs, 1)},
            style=Inlined.of(stylesheet() + stylesheet("report.css")),
            script=needs_script and Inlined.of(stylesheet("report.js")),
        )
    )
    return page + "\n"


def _clips(report: Report, decision: Decision) -> tuple[Playlist, list[str]]:
    """The clips that the page has room for, and a sentence on each kind that it lacks."""
    speakers, omissions = speakers_of(report, decision.rows)
    playlist = playlist_of(spoken_texts(speakers))
    if playlist.clips_left_out:
        clips, flagged = counted(playlist.clips_left_out, "clip"), playlist.flagged_left_out or "none"
        omissions.append(f"To stay small, this page leaves out {clips}, {flagged} of them flagged")
    return playlist, omissions


def compared(comparison: Comparison) -> tuple[ComparisonView, TradeOff | None]:
    """A comparison's tables and its chart."""
    return comparison_view(comparison), trade_off(comparison)
