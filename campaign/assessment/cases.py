"""The `tts` and `performance` sections: what became of each case, and how fast."""

from collections import defaultdict
from collections.abc import Collection

from campaign.assessment.model import CaseMemory, FailedCase, Performance, Spread, Tts
from campaign.assessment.percentiles import spread_of
from campaign.assessment.playout import cost_trend_of, stalls_of
from campaign.evidence.records import CaseRow, Evidence, request_id
from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.failure import Failure

_FIGURES = (
    *("ttfa_ms", "audible_ttfa_ms", "leading_silence_ms", "playback_start_ms"),
    *("stall_count", "longest_stall_ms", "stall_at_ttfa_ms", "total_s", "rtf"),
)
_CODEC_FIGURES = ("first_arrival_ms", "decode_ms_total", "token_audio_s", "token_rtf")
_FIGURES_BY_CATEGORY = ("ttfa_ms", "total_s", "rtf")


class Requests:
    """Every request that the corpus calls for, by position, whether or not it left a row."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        by_id = {(row.request_id, row.case_id): row for row in evidence.cases}
        cases = [evidence.corpus[0], *evidence.warm_cases]
        self.rows = [by_id.get((request_id(position), case.id)) for position, case in enumerate(cases)]
        self.failures = [self._failure(position) for position in range(len(cases))]
        self.successes = [
            row for row, failure in zip(self.rows[1:], self.failures[1:], strict=True) if row and not failure
        ]

    def _failure(self, position: int) -> Failure | None:
        row = self.rows[position]
        if row is None and request_id(position) == self._evidence.ending.last_request_sent:
            return Failure(kind="aborted", message="in flight when the run was cut off")
        if row is None:
            return Failure(kind="not_run", message="never sent")
        if row.failure is None and not (row.source_audio and (row.canonical_audio or row.token_audio_s)):
            return Failure(kind="invalid_audio", message="the row names no audio")
        return row.failure

    def tts(self) -> Tts:
        """The `tts` section: which cases succeeded, and how the others failed."""
        corpus, sha256 = self._evidence.warm_cases, self._evidence.sha256
        rates = {row.sample_rate for row in self.successes}
        sources = {row.sample_rate_source for row in self.successes} - {None}
        is_heard = all(row.audio_s for row in self.successes)
        audio = [record for row in self.successes for record in row.audio_files]
        return Tts(
            complete=bool(corpus) and len(self.successes) == len(corpus),
            expected_warm_cases=len(corpus),
            successful_warm_cases=len(self.successes),
            failed_warm_cases=[
                FailedCase(case_id=case.id, request_id=request_id(position), failure=failure)
                for position, case in enumerate(corpus, 1)
                if (failure := self.failures[position])
            ],
            cold_failure=self.failures[0],
            source_pcm_sample_rate=rates.pop() if len(rates) == 1 else None,
            source_pcm_sample_rate_assumed="assumed" in sources if sources else None,
            duration_source=("samples" if is_heard else "tokens") if self.successes else None,
            canonical_wav_sample_rate=CANONICAL_RATE,
            successful_canonical_and_source_audio_hashes_verified=(
                all(sha256.get(record.file) == record.sha256 for record in audio) if audio else None
            ),
        )

    def timed(self, cached: Collection[str] | None) -> list[CaseRow]:
        """The successes whose timings count, as no cache answered them."""
        left_out = set(cached or ())
        return [row for row in self.successes if row.case_id not in left_out]

    def performance(self, cached: list[str] | None) -> Performance:
        """The `performance` section: the timings of the successful warm cases, but for the `cached` ones."""
        timed = self.timed(cached)
        category_of = {case.id: case.category or "uncategorised" for case in self._evidence.warm_cases}
        groups: dict[str, list[CaseRow]] = defaultdict(list, {category: [] for category in category_of.values()})
        for row in timed:
            groups[category_of[row.case_id]].append(row)
        cold, has_codes = self.rows[0], any(row.total_frames for row in timed)
        figures = (*_FIGURES, *(_CODEC_FIGURES if has_codes else ()))
        return Performance(
            coverage=f"{len(timed)} of {len(category_of)}",
            warm={figure: spread_of(timed, figure) for figure in figures},
            by_category={
                category: {f: Spread(**spread_of(rows, f).model_dump(exclude={"p95"})) for f in _FIGURES_BY_CATEGORY}
                for category, rows in groups.items()
            },
            stalls=stalls_of(timed),
            cost_trend=cost_trend_of(timed),
            cached_cases=cached,
            cold_total_s=cold.total_s if cold and not cold.failure else None,
            server_memory_after_case=[
                CaseMemory(**row.model_dump(include=set(CaseMemory.model_fields))) for row in self.rows[1:] if row
            ],
        )
