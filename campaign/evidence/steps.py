"""The records that are added to a sealed run: `transcripts.json` and `listening.json`.

Transcripts hold their counts and findings, so that verifying needs no recogniser and no normaliser.
A listening step holds reviews of clips, the plan of a blind test, or its votes. Its format 1 holds listeners' names and
notes. Format 2 holds only pseudonyms; `listeners.py` has the rest.
"""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

from campaign.evidence.base import Record
from campaign.speech.findings import Finding

Side = Literal["a", "b"]
Preference = Literal["arm", "control", "tie"]
Verdict = Literal["cleared", "confirmed"]


class StepRecord(Record, frozen=True):
    """Evidence that is added to a sealed run."""

    format_version: Literal[1] = 1
    recorded_at: str
    campaign_version: str


class ErrorCount(Record, frozen=True):
    errors: int  # substitutions, deletions and insertions
    length: int  # of the case's text


class DiffPart(Record, frozen=True):
    op: Literal["equal", "replace", "delete", "insert"]
    expected: str
    heard: str


class Transcript(Record, frozen=True):
    case_id: str
    request_id: str
    audio_sha256: str  # of the canonical WAV
    heard: str
    unit: Literal["word", "character"]
    plain: ErrorCount
    normalised: ErrorCount
    findings: list[Finding]
    diff: list[DiffPart]
    unchecked_meaning: str | None = None  # what the flags could not see in this case's language


class Transcripts(StepRecord, frozen=True):
    recogniser: dict[str, Any]
    cases: list[Transcript]


class Review(Record, frozen=True):
    case_id: str
    listener: str
    verdict: Verdict
    reasons: list[Finding]  # those that the listener was shown: the review answers no other
    note: str | None = None  # format 1 only


class DefectReport(Record, frozen=True):
    """A defect that a listener has saved, and may take back until it is signed as a review."""

    case_id: str
    listener: str


class Control(Record, frozen=True):
    """The run that the arm is heard against."""

    arm: str
    run_id: str
    assessment_sha256: str
    resolved_tts_configuration_sha256: str
    corpus_sha256: str
    overrides: dict[str, Any] = {}  # a sweep's cell, or a run with `--set`, has its arm's name too


class Plan(Record, frozen=True):
    """Signed before the first vote, so that a test cannot be dropped, or its control changed, unseen."""

    control: Control
    seed_sha256: str  # the seed itself would tell the sides


class Vote(Record, frozen=True):
    case_id: str
    arm_side: Side
    chose: Side | Literal["tie"]

    @property
    def preference(self) -> Preference:
        return "tie" if self.chose == "tie" else "arm" if self.chose == self.arm_side else "control"


class Ballot(Record, frozen=True):
    listener: str
    votes: list[Vote]  # in the order in which the cases were offered
    reviewed_first: bool = False  # labelled clips give the arm's voice away
    order_key: str | None = None  # with the seed, gives the sides and order; in format 1 the name does
    off_list: bool = False  # listeners were named beforehand, and this one was not


class Poll(Record, frozen=True):
    """Every vote of a blind test, and the seed that gave its sides and order."""

    seed: str | None  # withheld if the test began in format 1, where it would confirm a guess at a name
    ballots: list[Ballot]
    seed_sha256: str | None = None  # in place of a seed that is withheld
    dropped: list[Ballot] = []  # left out of the count, by `--drop`
    control_defects: list[str] = []  # cases in which someone heard a defect on the control's side


class Listening(StepRecord, frozen=True):
    format_version: Literal[1, 2] = 1  # type: ignore[assignment]
    reviews: list[Review] = []
    plan: Plan | None = None
    poll: Poll | None = None
    # The rest is format 2.
    reported: list[DefectReport] = []
    withdrawn: list[DefectReport] = []
    awaited: list[str] = []  # named listeners who have yet to review the flags, as of this step
    excused: list[str] = []  # those who are no longer waited for, as of this step

    @property
    def listeners(self) -> list[str]:
        """Everyone whom the step mentions."""
        ballots = (*self.poll.ballots, *self.poll.dropped) if self.poll else ()
        answers: list[Review | Ballot | DefectReport] = [*self.reviews, *ballots, *self.reported, *self.withdrawn]
        return list(dict.fromkeys([*(answer.listener for answer in answers), *self.awaited, *self.excused]))


def seed_sha256(seed: str) -> str:
    return hashlib.sha256(seed.encode()).hexdigest()


def name_key(name: str) -> str:
    """What all spellings of one name share: case and the width of spaces do not matter."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def pseudonym(number: int) -> str:
    return f"listener {number}"


def pseudonyms_for_format_1(steps: Iterable[object]) -> dict[str, str]:
    """The pseudonym of each name in format 1 steps, by `name_key`. People are numbered as they first appear."""
    given: dict[str, str] = {}
    taken: set[str] = set()
    for step in steps:
        if not isinstance(step, Listening):
            continue
        for listener in step.listeners:
            if step.format_version == 1:
                taken.add(given.setdefault(name_key(listener), pseudonym(len(taken) + 1)))
            else:
                taken.add(listener)
    return given
