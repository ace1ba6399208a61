"""What every trial is judged from, and the ways in which one can come out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from campaign.arms.frozen import Configuration
from campaign.assessment.contention import RUN_WHEN_QUIET, were_spoilt, who_took_what
from campaign.assessment.model import PhaseResult, Trial
from campaign.assessment.playout import unless_we_were_late
from campaign.corpora.corpus import Case
from campaign.evidence.records import CaseRow
from campaign.evidence.trials import AnyTrialRow, Role, TrialRequest
from campaign.speech.failure import is_busy

Row = TypeVar("Row", bound=AnyTrialRow)
Figure = bool | int | float | None
_WELL_AHEAD = 0.75  # of the time that the speech plays


@dataclass(frozen=True)
class Tried:
    """The evidence of the trials. The supervisor has it as it grows, and asks the same rules whether to send more."""

    arm: Configuration
    corpus: Sequence[Case]
    cases: Sequence[CaseRow]  # the cold request, and then the warm cases
    rows: Sequence[AnyTrialRow]
    soak: PhaseResult | None = None  # once there has been one

    @property
    def warm(self) -> Sequence[CaseRow]:
        return self.cases[1:]

    @property
    def served(self) -> int:
        """How many requests the trends are read over: the cases, and the plain ones after them."""
        return len(self.cases) + len(self.answers("plain"))

    def of_kind(self, kind: type[Row]) -> list[Row]:
        return [row for row in self.rows if isinstance(row, kind)]

    def requests(self, role: Role, trial: str | None = None, group: int | None = None) -> list[TrialRequest]:
        """Those of this role, in order: of every trial and group, unless one is given."""
        sent = (row for row in self.of_kind(TrialRequest) if row.role == role)
        return [row for row in sent if trial in (None, row.trial) and group in (None, row.group)]

    def answers(self, role: Role, trial: str | None = None, group: int | None = None) -> list[TrialRequest]:
        """Those of them that succeeded."""
        return [row for row in self.requests(role, trial, group) if not row.failure]


def is_fault(row: TrialRequest) -> bool:
    """Whether the request failed in a way that its trial does not allow."""
    if row.failure is None or row.failure.kind == "aborted" or row.excused == "any":
        return False
    return not (row.excused == "busy" and is_busy(row.failure, row.http_status))


def seconds_of(row: CaseRow | TrialRequest) -> float:
    """How long an answer's speech lasts."""
    return row.audio_s or row.token_audio_s or 0


def first_sound_ms(row: TrialRequest) -> float:
    """A compressed stream has no time of first sound, so its end stands in."""
    return row.audible_ttfa_ms or row.ttfa_ms or 1000 * (row.total_s or 0)


def passed(message: str, **figures: Figure) -> Trial:
    return Trial(status="pass", message=message, figures=figures)


def failed(message: str, **figures: Figure) -> Trial:
    return Trial(status="fail", message=message, figures=figures)


def undecided(message: str, **figures: Figure) -> Trial:
    """A trial that keeps the run pending. The message says what to do."""
    return Trial(status="not_run", message=message, figures=figures)


def not_applicable(message: str) -> Trial:
    return Trial(status="not_applicable", message=message, figures={})


def too_slow(message: str, timed: Iterable[CaseRow | TrialRequest], **figures: Figure) -> Trial:
    """A failure that rests on these timings, and so decides nothing if other programs may have spoilt them."""
    uses = [row.cpu for row in timed if row.cpu]
    if were_spoilt(uses):
        return undecided(f"{message}, but the host was busy ({who_took_what(uses)}); {RUN_WHEN_QUIET}", **figures)
    return failed(message, **figures)


def missed_playout(tried: Tried, answers: Sequence[TrialRequest], when: str, **figures: Figure) -> Trial | None:
    """The result for answers that missed a `[playout]` limit, or may have. None if they met every one."""
    limits = {limit.status: limit.message for limit in unless_we_were_late(tried.arm.playout, answers).limits}
    if "fail" in limits:
        return too_slow(f"{when}, {limits['fail']}", answers, **figures)
    return undecided(f"{when}, {limits['not_evaluated']}", **figures) if "not_evaluated" in limits else None


def pooled_rtf(rows: Sequence[CaseRow | TrialRequest]) -> float | None:
    """The time that these answers took, over the time that they play."""
    audio_s = sum(map(seconds_of, rows))
    return sum(map(_making_s, rows)) / audio_s if audio_s else None


def own_time_s(row: CaseRow | TrialRequest) -> float:
    """How long an answer took, less the time in which we fed it the text word by word."""
    return max(0, (row.total_s or 0) - (row.last_word_ms or 0) / 1000)


def _making_s(row: CaseRow | TrialRequest) -> float:
    """An engine may speak while the words come. If those came well ahead, and it still fell behind, that counts."""
    speaking_s = (row.total_s or 0) - (row.ttfa_ms or math.inf) / 1000
    fell_behind = (row.last_word_ms or 0) / 1000 < _WELL_AHEAD * seconds_of(row) and speaking_s > seconds_of(row)
    return max(own_time_s(row), speaking_s if fell_behind else 0)
