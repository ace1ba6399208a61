"""A run's requests, as its corpus and `cases.jsonl` tell of them so far."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from campaign.evidence import records
from campaign.evidence.bundle import RunFiles
from campaign.evidence.reader import Tail, json_row
from campaign.evidence.secrets import RunSecrets
from campaign.views.model.assessment import AnyFailure, FailureView, FileView, TtsView
from campaign.views.model.timeline import Timeline, timeline_of
from campaign.views.model.tolerant import Number, Tolerant, YesOrNo
from campaign.views.text import UNKNOWN

_MOST_FEATURED = 3


class CorpusCaseView(Tolerant, frozen=True):
    id: str = UNKNOWN
    category: str | None = None
    text: str | None = None


class CpuView(Tolerant, frozen=True):
    server_s: Number = None
    others_s: Number = None


class CaseView(Tolerant, frozen=True):
    """One request: its row of cases.jsonl, without the chunks. None is unknown."""

    request_id: str = UNKNOWN
    case_id: str = UNKNOWN
    phase: str | None = None
    failure: AnyFailure | None = None
    ttfa_ms: Number = None
    audible_ttfa_ms: Number = None
    playback_start_ms: Number = None
    stall_at_ttfa_ms: Number = None
    total_s: Number = None
    audio_s: Number = None
    rtf: Number = None
    leading_silence_ms: Number = None
    pieces: Number = None
    stall_count: Number = None
    longest_stall_ms: Number = None
    cost_growth: Number = None
    cost_rises: YesOrNo = None
    first_arrival_ms: Number = None
    decode_ms_total: Number = None
    token_audio_s: Number = None
    token_rtf: Number = None
    sample_rate: Number = None
    sample_rate_source: str | None = None
    allocator_peak_bytes: Number = None
    server_memory_bytes: Number = None
    cpu: CpuView | None = None
    source_audio: FileView | None = None
    canonical_audio: FileView | None = None
    # The rest is not in the row: `CaseList` adds it.
    category: str | None = None
    text: str | None = None
    has_chunks: bool = False

    def figure(self, key: str) -> float | None:
        """A numeric field by its name. A name that it lacks is an error."""
        number: float | None = getattr(self, key)
        return number

    @property
    def came_in_pieces(self) -> bool:
        """Whether it was streamed. Runs from before `pieces` was recorded show it only by a stall."""
        return (self.pieces or 0) > 1 or bool(self.stall_at_ttfa_ms or self.token_audio_s)

    @property
    def playable_audio(self) -> str | None:
        """The name of a file for a browser. The source has the full rate, but raw PCM and a cut file do not play."""
        source = self.source_audio.file if self.source_audio else None
        if source and source.endswith(".wav") and not self.failure:
            return source
        return self.canonical_audio.file if self.canonical_audio else None


class FeaturedCase(NamedTuple):
    """A streamed case that is drawn unasked."""

    case_id: str
    why: str
    timeline: Timeline


class CaseList:
    """The requests that have ended. Their chunks would fill memory, so those are read again when they are drawn."""

    def __init__(self, files: RunFiles, secrets: RunSecrets | None = None) -> None:
        self._secrets = secrets or RunSecrets()
        self._tail = Tail(files, records.CASES)
        self._by_request: dict[str, tuple[int, CaseView]] = {}  # with its row's offset
        self._featured: tuple[int, list[FeaturedCase]] = (0, [])  # with the number of cases they were chosen from
        corpus = map(CorpusCaseView.model_validate, Tail(files, records.CORPUS).new_rows(json_row))
        self.corpus = {case.id: case for case in corpus}
        self.ended: list[CaseView] = []

    @property
    def damaged_rows(self) -> int:
        return self._tail.damaged_rows

    @property
    def has_speech(self) -> bool:
        """Whether any warm case left a clip."""
        return any(case.phase == "warm" and not case.failure and case.playable_audio for case in self.ended)

    def catch_up(self) -> list[CaseView]:
        """Reads the rows that are new, and returns them."""
        known = len(self.ended)
        for offset, case in self._tail.new_rows_with_offsets(self._parse):
            self._by_request[case.request_id] = offset, case
            self.ended.append(case)
        return self.ended[known:]

    def stored_row(self, request_id: str) -> dict[str, Any] | None:
        """A request's row as it was written, chunks and all."""
        found = self._by_request.get(request_id)
        return self._tail.row_at(found[0]) if found else None

    def timeline(self, request_id: str) -> Timeline | None:
        return timeline_of(self.stored_row(request_id))

    def audio_of(self, request_id: str) -> str | None:
        """The file to play for a request, or for a sample that was kept from the trials or from load."""
        if request_id.startswith("sample-"):
            return f"{records.AUDIO}/{request_id}.{records.CANONICAL_SUFFIX}"
        found = self._by_request.get(request_id)
        return found[1].playable_audio if found else None

    def category_of(self, case_id: str | None) -> str | None:
        case = self.corpus.get(case_id or "")
        return case.category if case else None

    def featured(self) -> list[FeaturedCase]:
        """Up to three cases that came in pieces, the worst first."""
        cases = list(self.ended)
        if self._featured[0] != len(cases):
            featured = [
                FeaturedCase(case.case_id, why, timeline)
                for why, case in _worth_drawing(cases)
                if (timeline := self.timeline(case.request_id))
            ]
            self._featured = len(cases), featured
        return self._featured[1]

    def signed_failures(self, tts: TtsView) -> Iterator[CaseView]:
        """The failures that an assessment lists, which include the requests that left no row."""
        if tts.cold_failure:
            first = next(iter(self.corpus), UNKNOWN)
            cold = CaseView(request_id=records.request_id(0), case_id=first, phase="cold", failure=tts.cold_failure)
            yield self._with_its_text(cold)
        for failed in tts.failed_warm_cases:
            warm = CaseView(request_id=failed.request_id, case_id=failed.case_id, phase="warm", failure=failed.failure)
            yield self._with_its_text(warm)

    def _parse(self, line: bytes) -> CaseView:
        row = json_row(line)
        if not all(isinstance(row.get(key), str) for key in ("request_id", "case_id")):
            raise ValueError("the row names no request")
        row["has_chunks"] = bool(row.get("chunks") or row.get("token_chunks"))
        case = CaseView.model_validate(row)
        if case.failure:
            failure = FailureView(kind=case.failure.kind, message=self._secrets.masked(case.failure.message))
            case = case.model_copy(update={"failure": failure})
        return self._with_its_text(case)

    def _with_its_text(self, case: CaseView) -> CaseView:
        spoken = self.corpus.get(case.case_id) or CorpusCaseView()
        return case.model_copy(update={"category": spoken.category, "text": spoken.text})


def _worth_drawing(cases: list[CaseView]) -> list[tuple[str, CaseView]]:
    """The cases to feature, each with why it was chosen."""
    streamed = [case for case in cases if case.phase == "warm" and case.came_in_pieces and not case.failure]
    if not streamed:
        return []
    by_stall = sorted(streamed, key=lambda case: case.stall_at_ttfa_ms or 0)
    by_start = sorted(streamed, key=lambda case: case.playback_start_ms or 0)
    by_length = sorted(streamed, key=lambda case: case.total_s or 0)
    candidates = []
    if by_stall[-1].stall_at_ttfa_ms:
        candidates.append(("the most time stalled", by_stall[-1]))
    if by_start[-1].playback_start_ms is not None:
        candidates.append(("the stream that started latest", by_start[-1]))
        candidates.append(("a typical start", by_start[len(by_start) // 2]))
    candidates.append(("the stream that took longest", by_length[-1]))
    chosen: dict[str, tuple[str, CaseView]] = {}
    for why, case in candidates:
        chosen.setdefault(case.request_id, (why, case))
    return list(chosen.values())[:_MOST_FEATURED]
