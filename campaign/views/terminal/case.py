"""One case on a terminal: its transcript, its figures, its chunks against the playback clock, and its flags."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from campaign.evidence import records
from campaign.evidence.bundle import open_bundle
from campaign.evidence.records import steps_among
from campaign.evidence.runs import is_zip, load_assessment
from campaign.support.errors import CampaignError
from campaign.views.model.listener_names import with_names
from campaign.views.model.loose import Loose
from campaign.views.model.phrases import FIGURES, counted
from campaign.views.model.report_facts import Opener, read_loosely, rows_in
from campaign.views.model.speech_words import flags_of
from campaign.views.model.timeline import timeline_of
from campaign.views.terminal.output import Screen
from campaign.views.terminal.timeline_cells import chunk_rows, show_cells
from campaign.views.terminal.verdict import show_flag


def find_case(path: Path, reference: str) -> tuple[Loose, str | None]:
    """Its row and its text. `reference` is a case's id, a request's, or `cold`."""
    if not (is_zip(path) or (path / records.CASES).exists()):
        raise CampaignError(f"{path} has no {records.CASES}; give the run's folder or zip")
    with open_bundle(path) as bundle:
        texts = {str(case["id"]): case["text"].text for case in rows_in(bundle.open, records.CORPUS)}
        if row := _row_of(bundle.open, reference, is_a_case=reference in texts):
            return row, texts.get(str(row["case_id"]))
    if reference in texts:
        raise CampaignError(f"case {reference!r} has no answer in {path}: the run did not get that far")
    nearest = difflib.get_close_matches(reference, texts, n=1, cutoff=0)
    raise CampaignError(f"{path} has no case {reference!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else ""))


def _row_of(open_file: Opener, reference: str, *, is_a_case: bool) -> Loose | None:
    key = "phase" if reference == "cold" else "request_id"
    wanted = {"case_id": reference, "phase": "warm"} if is_a_case else {key: reference}
    rows = rows_in(open_file, records.CASES)
    return next((row for row in rows if all(row[key].text == value for key, value in wanted.items())), None)


def _transcripts_of(path: Path, row: Loose) -> Iterator[str]:
    """One for each transcription. Errors that raise no flag still count in the error rate, and show only here."""
    with open_bundle(path) as bundle:
        steps = [read_loosely(bundle.open, f"{step}/{records.TRANSCRIPTS}") for step in steps_among(bundle.names)]
    for case in (case for step in steps for case in step["cases"]):
        if case["request_id"].text == row["request_id"].text:
            heard, count = " ".join((case["heard"].text or "").split()), case["normalised"]
            yield f'"{heard}" ({counted(count["errors"], "error")} in {counted(count["length"], str(case["unit"]))})'


def show_case(screen: Screen, path: Path, row: Loose, text: str | None) -> None:
    screen.field("Case", f"{row['case_id']} ({row['request_id']}, {row['phase']})")
    screen.field("Text", " ".join((text or "unknown").split()))
    for heard in _transcripts_of(path, row):
        screen.field("Heard", heard)
    if (failure := row["failure"]).value is not None:
        screen.field("Failure", f"{failure['kind']}: {failure['message']}")
    figures = [
        f"{figure.name} {figure.show(row[key].number)}"
        for key, figure in FIGURES.items()
        if row[key].number is not None and (key != "token_rtf" or row["rtf"].number is None)
    ]
    if figures:
        screen.field("Timings", "; ".join(figures))
    if (cpu := row["cpu"])["server_s"].number is not None:
        others_s = cpu["others_s"].number
        others = "" if others_s is None else f", and other programs {max(0, others_s):.2f} s"
        screen.field("CPU", f"the server used {cpu['server_s'].formatted('{:.2f} s')}{others}")
    if row["audio_s"].number is not None:
        assumed = ", an assumed rate" if row["sample_rate_source"].text == "assumed" else ""
        screen.field("Audio", f"{row['audio_s'].formatted('{:.2f} s')} at {row['sample_rate']} Hz{assumed}")
    if row["cost_growth"].number is not None:
        trend = "rises" if row["cost_rises"].value is True else "does not rise steadily"
        screen.field("Cost", trend + row["cost_growth"].formatted("; a late second cost {:.2f} times an early one"))
    timeline = timeline_of(row)
    screen.field("Playback", timeline.words if timeline else "this answer has no timed chunks")
    if path.is_file() or (path / records.ASSESSMENT).exists():
        for flag in flags_of(with_names(Loose(load_assessment(path)), path)):
            if flag.request_id == row["request_id"].text:
                show_flag(screen, flag, label="Flagged")
    if timeline:
        screen.line()
        show_cells(screen, chunk_rows, timeline)
