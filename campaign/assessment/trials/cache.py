"""Which warm cases a cache answered. Their timings say nothing of the model, so no figure or limit counts them."""

from collections.abc import Sequence
from statistics import fmean, median

from campaign.assessment.trials.tried import Tried, seconds_of
from campaign.evidence.records import CaseRow
from campaign.evidence.trials import TrialRequest

_QUICKER = 3  # times as quick as a text that the server has to speak
_LEAST_SAVED_S = 0.02
_MOST_BYTES_A_SECOND = 2 * 4 * 48_000  # of cached speech: two copies, as floats at 48 kHz


def cached_cases(tried: Tried) -> list[str]:
    """The ids of those that came far quicker than new texts do, where a cache explains it.

    It does if the same text got the same audio earlier in the run, as the cold request's does. It also does if the
    trials showed a cache, which may have been filled before the run.
    """
    texts = {case.id: case.text for case in tried.corpus}
    first: dict[tuple[str | None, str], CaseRow] = {}
    repeats = {}
    for row in tried.cases:
        if row.source_audio and not row.failure:
            earlier = first.setdefault((texts.get(row.case_id), row.source_audio.sha256), row)
            if earlier is not row:
                repeats[row.request_id] = earlier
    answered = [row for row in tried.warm if not row.failure]
    if has_cache(tried):
        repeat_s, fresh = tried.answers("repeated")[0].total_s or 0, _Pace(tried.answers("plain"))
        suspects = (row for row in answered if row.request_id in repeats or (row.total_s or 0) < _QUICKER * repeat_s)
        return [row.case_id for row in suspects if fresh.is_beaten_by(row)]
    others = _Pace([row for row in answered if row.request_id not in repeats])
    quick = (row for row in answered if row.request_id in repeats and others.is_beaten_by(row))
    return [row.case_id for row in quick if _Pace([repeats[row.request_id]]).is_beaten_by(row)]


def spoken_cases(tried: Tried) -> list[CaseRow]:
    """The warm cases that no cache answered."""
    cached = set(cached_cases(tried))
    return [row for row in tried.warm if row.case_id not in cached]


def has_cache(tried: Tried) -> bool:
    """Whether a text that was sent twice got the same audio, far quicker than new texts do."""
    fresh = tried.answers("plain")
    heard = {row.audio_sha256 for row in fresh}
    return any(row.audio_sha256 in heard and _Pace(fresh).is_beaten_by(row) for row in tried.answers("repeated"))


def most_cached_bytes(tried: Tried) -> float:
    """The most that the server's cache can be keeping for each answer. 0 if it showed no cache."""
    return _MOST_BYTES_A_SECOND * fmean(map(seconds_of, tried.answers("plain"))) if has_cache(tried) else 0


class _Pace:
    """How long some answers usually took, in all and for each second of speech."""

    def __init__(self, rows: Sequence[CaseRow | TrialRequest]) -> None:
        self._total_s = median([row.total_s or 0 for row in rows] or [0])
        self._rtf = median([row.rtf or 0 for row in rows] or [0])

    def is_beaten_by(self, row: CaseRow | TrialRequest) -> bool:
        if row.total_s is None or row.rtf is None:
            return False
        return row.total_s < min(self._total_s / _QUICKER, self._total_s - _LEAST_SAVED_S) and (
            row.rtf < self._rtf / _QUICKER
        )
