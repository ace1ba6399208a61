"""One case on a terminal: its transcript, its figures, its chunks against the playback clock, and its flags."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from campaign.evidence import records
from campaign.evidence.reader import peek_json
from campaign.evidence.records import steps_among
from campaign.evidence.runs import is_zip, load_assessment
from campaign.support.errors import CampaignError
from campaign.views.model.assessment import view_of
from campaign.views.model.cases import CaseList, CaseView
from campaign.views.model.performance import TIMINGS, TOKEN_RTF
from campaign.views.model.run import files_at
from campaign.views.model.speech import flags_of, run_flags_on
from campaign.views.model.timeline import timeline_of
from campaign.views.model.tolerant import Number, Tolerant
from campaign.views.terminal.output import Screen
from campaign.views.terminal.timeline_chart import chunk_rows, show_timeline
from campaign.views.terminal.verdict import roster_for, show_flag
from campaign.views.text import UNKNOWN, Fact, counted, or_unknown


class ErrorCountView(Tolerant, frozen=True):
    errors: Number = None
    length: Number = None


class TranscriptView(Tolerant, frozen=True):
    request_id: str | None = None
    heard: str = ""
    unit: str = UNKNOWN
    normalised: ErrorCountView = ErrorCountView()


class TranscriptsView(Tolerant, frozen=True):
    cases: list[TranscriptView] = []


def find_case(path: Path, reference: str) -> tuple[dict[str, Any], str | None]:
    """A request's row as it was written, and its text. `reference` is a case's id, a request's, or `cold`."""
    if not (is_zip(path) or (path / records.CASES).exists()):
        raise CampaignError(f"{path} has no {records.CASES}; give the run's folder or zip")
    cases = CaseList(files_at(path))
    for case in cases.catch_up():
        if _is_meant(case, reference, is_a_case_id=reference in cases.corpus):
            return cases.stored_row(case.request_id) or {}, case.text
    if reference in cases.corpus:
        raise CampaignError(f"case {reference!r} has no answer in {path}: the run did not get that far")
    nearest = difflib.get_close_matches(reference, cases.corpus, n=1, cutoff=0)
    raise CampaignError(f"{path} has no case {reference!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else ""))


def _is_meant(case: CaseView, reference: str, *, is_a_case_id: bool) -> bool:
    if is_a_case_id:
        return case.case_id == reference and case.phase == "warm"
    return case.phase == "cold" if reference == "cold" else case.request_id == reference


def show_case(screen: Screen, path: Path, row: dict[str, Any], text: str | None) -> None:
    """Prints what `find_case` found in the run at `path`."""
    case, timeline = CaseView.model_validate(row), timeline_of(row)
    screen.field("Case", f"{case.case_id} ({case.request_id}, {or_unknown(case.phase)})")
    screen.field("Text", " ".join((text or UNKNOWN).split()))
    for heard in _transcripts_of(path, case):
        screen.field("Heard", heard)
    screen.facts(_measurements(case))
    screen.field("Playback", timeline.words if timeline else "this answer has no timed chunks")
    if path.is_file() or (path / records.ASSESSMENT).exists():
        assessment = view_of(load_assessment(path))
        for flag in flags_of(assessment.independent_quality, roster_for(assessment, path)):
            if flag.request_id == case.request_id:
                show_flag(screen, flag, label="Flagged")
        for shared in run_flags_on(assessment.independent_quality, case.case_id, case.phase):
            screen.field("Run flag", str(shared))
    if timeline:
        screen.line()
        show_timeline(screen, chunk_rows, timeline)


def _transcripts_of(path: Path, case: CaseView) -> Iterator[str]:
    """What each transcription heard. Errors that raise no flag still count in the error rate, and show only here."""
    files = files_at(path)
    for step in steps_among(files.names):
        for transcript in TranscriptsView.model_validate(peek_json(files, f"{step}/{records.TRANSCRIPTS}")).cases:
            if transcript.request_id == case.request_id:
                heard, count = " ".join(transcript.heard.split()), transcript.normalised
                yield f'"{heard}" ({counted(count.errors, "error")} in {counted(count.length, transcript.unit)})'


def _measurements(case: CaseView) -> Iterator[Fact]:
    if case.failure:
        yield Fact("Failure", f"{case.failure.kind}: {or_unknown(case.failure.message)}")
    timings = [
        f"{timing.name} {timing.show(case.figure(timing.key))}"
        for timing in TIMINGS
        if case.figure(timing.key) is not None and (timing is not TOKEN_RTF or case.rtf is None)
    ]
    if timings:
        yield Fact("Timings", "; ".join(timings))
    if case.cpu and case.cpu.server_s is not None:
        others = "" if case.cpu.others_s is None else f", and other programs {max(0, case.cpu.others_s):.2f} s"
        yield Fact("CPU", f"the server used {case.cpu.server_s:.2f} s{others}")
    if case.audio_s is not None:
        assumed = ", an assumed rate" if case.sample_rate_source == "assumed" else ""
        yield Fact("Audio", f"{case.audio_s:.2f} s at {or_unknown(case.sample_rate)} Hz{assumed}")
    if case.cost_growth is not None:
        trend = "rises" if case.cost_rises else "does not rise steadily"
        yield Fact("Cost", f"{trend}; a late second cost {case.cost_growth:.2f} times an early one")
