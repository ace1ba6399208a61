"""The clips that a report plays: each text with every candidate's answer, the flagged ones first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from campaign.evidence import records
from campaign.evidence.bundle import RunFiles
from campaign.evidence.reader import Tail, json_row
from campaign.support.validation import first_few
from campaign.views.model.decision import CandidateRow, Report
from campaign.views.model.run import RunView
from campaign.views.model.speech import DiffStretch, FindingView, QualityView, flags_of, run_flags_on
from campaign.views.model.tolerant import Number, Tolerant
from campaign.views.text import UNKNOWN

_MOST_HEARD = 6
_URGENCY = {"confirmed": 0, "open": 1, "cleared": 2}
_UNFLAGGED = len(_URGENCY)


class SampleView(Tolerant, frozen=True):
    """Of a row of `samples.jsonl`."""

    sample_id: str = UNKNOWN
    source: str = UNKNOWN
    text: str | None = None
    audio_s: Number = None


class ClipView(NamedTuple):
    """One candidate's answer to one text."""

    speaker: str  # the candidate's name
    files: RunFiles
    file: str | None  # None: there is nothing to play, and `lack` says why
    seconds: float
    lack: str = "no audio"
    status: str | None = None  # of its flag
    findings: Sequence[FindingView] = ()
    diff: Sequence[DiffStretch] = ()

    def is_all_of(self, finding: FindingView) -> bool:
        """Whether a finding is about the whole clip, and has no moment to mark."""
        return not finding.has_place or (finding.end_s or 0) - (finding.start_s or 0) >= 0.95 * self.seconds


class SpokenText(NamedTuple):
    case_id: str
    category: str | None
    text: str
    clips: list[ClipView]
    is_made_up: bool = False  # by the trials or the load

    @property
    def urgency(self) -> int:
        return min(_URGENCY.get(clip.status or "", _UNFLAGGED) for clip in self.clips)

    @property
    def is_flagged(self) -> bool:
        return self.urgency < _UNFLAGGED


def speakers_of(report: Report, rows: Sequence[CandidateRow]) -> tuple[list[tuple[str, RunView]], list[str]]:
    """The runs whose clips a report may play, one for each of the first few candidates, and why not the others'."""
    if report.baseline:
        rows = [*rows, CandidateRow("the baseline", UNKNOWN, "plain", None, [report.baseline])]
    blind = {
        name
        for row in rows
        for run, _ in row.runs
        if (control := _awaited_control(run))
        for name in (run.arm_name, control)
    }
    speakers: list[tuple[str, RunView]] = []
    silent: dict[str, list[str]] = {}
    for row in (row for row in rows if any(run.cases.has_speech for run, _ in row.runs)):
        run, custody = max(row.runs, key=lambda each: (each[0].cases.has_speech, _flags_in(each[0])))
        if not custody.has_intact_evidence:
            why = "its evidence fails its check"
        elif run.arm_name in blind:
            why = "a blind test is still to be held, and labelled clips would spoil it"
        elif len(speakers) == _MOST_HEARD:
            why = f"only the first {_MOST_HEARD} candidates are played"
        else:
            speakers.append((row.name, run))
            continue
        silent.setdefault(why, []).append(row.name)
    return speakers, [f"No clips of {first_few(names, _MOST_HEARD)}: {why}" for why, names in silent.items()]


def _awaited_control(run: RunView) -> str | None:
    """The arm that this run has yet to meet in a blind test."""
    if not (run.configuration and run.assessment and run.assessment.promotion.status == "pending"):
        return None
    test = run.assessment.independent_quality.blind_test
    return None if test and test.tally else run.configuration.promotion.control


def _flags_in(run: RunView) -> int:
    return len(run.assessment.independent_quality.flagged_cases or ()) if run.assessment else 0


def spoken_texts(speakers: Sequence[tuple[str, RunView]]) -> list[SpokenText]:
    """The texts that any of these runs spoke. After the flagged ones, the categories take turns."""
    merged: dict[tuple[str, str | None, str], SpokenText] = {}
    for name, run in speakers:
        for text in _texts_of(name, run):
            merged.setdefault(text[:3], text._replace(clips=[])).clips.extend(text.clips)
    texts = [text for text in merged.values() if any(clip.file for clip in text.clips)]
    seen: Counter[str | None] = Counter()

    def place(text: SpokenText) -> tuple[int, int]:
        seen[text.category] += not text.is_flagged
        return text.urgency, 0 if text.is_flagged else seen[text.category]

    return sorted(texts, key=place)


def _texts_of(name: str, run: RunView) -> Iterator[SpokenText]:
    """Each warm case, and each flagged clip that was kept from the trials or from load."""
    quality = run.assessment.independent_quality if run.assessment else QualityView()
    findings = {case.request_id: case.reasons for case in quality.flagged_cases or ()}
    flags = {flag.request_id: flag for flag in flags_of(quality)}

    def clip(request_id: str, seconds: float | None) -> ClipView:
        plain = ClipView(name, run.files, run.cases.audio_of(request_id) if seconds else None, seconds or 0)
        if flag := flags.get(request_id):
            return plain._replace(status=flag.status, findings=findings[request_id], diff=flag.diff)
        return plain

    for case in run.all_requests():
        if case.phase != "warm":
            continue
        answer = clip(case.request_id, None if case.failure else case.audio_s)
        shared = [each for flag in run_flags_on(quality, case.case_id, case.phase) for each in flag.of(case.case_id)]
        answer = answer._replace(findings=[*answer.findings, *shared])
        if case.failure:
            answer = answer._replace(lack="never sent" if case.failure.kind == "not_run" else "the request failed")
        yield SpokenText(case.case_id, case.category, case.text or "", [answer])
    for sample in map(SampleView.model_validate, Tail(run.files, records.SAMPLES).new_rows(json_row)):
        if sample.sample_id in flags:
            answer = clip(sample.sample_id, sample.audio_s)
            yield SpokenText(f"{sample.source}/{sample.sample_id}", None, sample.text or "", [answer], is_made_up=True)
