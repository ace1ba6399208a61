"""The records that are added to a sealed run: `transcripts.json` and `listening.json`.

Transcripts hold their counts and findings, so that verifying needs no recogniser and no normaliser.
A listening step holds reviews of clips, the plan of a blind test, or its votes. Its format 1 holds listeners' names and
notes. Format 2 holds only pseudonyms; `listeners.py` has the rest.
"""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from campaign.evidence.alignment import Alignment, Rehearing
from campaign.evidence.base import Record
from campaign.evidence.sound import Peak, SoundRow
from campaign.evidence.voice import ClipVoice, VoiceMethod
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
    """What a recogniser heard in one case, against its text."""

    case_id: str
    request_id: str
    audio_sha256: str = Field(description="Of the 16 kHz WAV that was heard.")
    heard: str
    unit: Literal["word", "character"]
    plain: ErrorCount = Field(description="`errors` and `length`, in the case's `unit`. `normalised` has the same.")
    normalised: ErrorCount
    findings: list[Finding] = Field(description="Those that stand without a second opinion.")
    diff: list[DiffPart]
    unchecked_meaning: str | None = Field(None, description="What the flags could not see in this case's language.")
    alignment: Alignment | None = Field(None, description="Word times, and the measurements behind the other flags.")
    unaligned: str | None = Field(None, description="Why there is no `alignment`.")
    rehearings: list[Rehearing] = Field([], description="Made where all that is flagged may be a slip of the models.")
    voice: ClipVoice | None = None
    damage: dict[str, Peak] = Field({}, description="The damage model's measures, like the `peaks` of sound.jsonl.")


class Transcripts(StepRecord, frozen=True):
    """One transcription of a run."""

    recogniser: dict[str, Any] = Field(
        description=(
            "The model, its revision and SHA-256, library versions and decoding settings. For an endpoint, "
            "its URL and model name, and a null `sha256`, as nothing proves what a server loaded."
        )
    )
    cases: list[Transcript] = Field(
        description="Each with its `case_id`, `request_id`, what was `heard`, its `findings` and a word `diff`."
    )
    voice: VoiceMethod | None = Field(
        None, description="How each case's `voice` was measured: its `naturalness_model`, and the `references`' hashes."
    )
    sound: list[SoundRow] = Field([], description="For a run that has no sound.jsonl, the rows that it would hold.")


class Review(Record, frozen=True):
    """One listener's answer on one clip."""

    case_id: str
    listener: str
    verdict: Verdict
    reasons: list[Finding] = Field(description="Those that the listener was shown: the review answers no other.")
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
    """A blind test as announced. It is signed before any vote, so the test cannot be dropped or changed unseen."""

    control: Control
    seed_sha256: str  # the seed itself would tell the sides


class Vote(Record, frozen=True):
    case_id: str
    arm_side: Side
    chose: Side | Literal["tie"]

    @property
    def preference(self) -> Preference:
        if self.chose == "tie":
            return "tie"
        return "arm" if self.chose == self.arm_side else "control"


class Ballot(Record, frozen=True):
    """One listener's votes in a blind test."""

    listener: str
    votes: list[Vote] = Field(
        description="In the order offered: `case_id`, `arm_side`, and `chose` (`a`, `b` or `tie`)."
    )
    reviewed_first: bool = Field(
        False, description="The listener had heard labelled clips, which give the arm's voice away."
    )
    order_key: str | None = Field(
        None, description="With the seed, gives this listener's sides and order. In format 1 the name does."
    )
    off_list: bool = Field(False, description="Listeners were named beforehand, and this one was not.")


class Poll(Record, frozen=True):
    """Every vote of a blind test, and the seed that gave its sides and order."""

    seed: str | None = Field(
        description=(
            "Gives the sides and the order. If the test began in format 1, where it would confirm a guess "
            "at a name, it is in `listeners.json`, and the sides are not recomputed."
        )
    )
    ballots: list[Ballot]
    seed_sha256: str | None = None  # in place of a seed that is withheld
    dropped: list[Ballot] = Field([], description="Ballots that `--drop` left out of the count.")
    control_defects: list[str] = Field([], description="Cases in which someone heard a defect on the control's side.")


class Listening(StepRecord, frozen=True):
    """What listeners said in one step."""

    format_version: Literal[1, 2] = Field(  # type: ignore[assignment]
        1, description="2. Format 1 holds names in place of pseudonyms, and a `note` in each review."
    )
    reviews: list[Review] = Field(
        [], description="Each with a `case_id`, a `listener` and a `verdict`: `cleared` or `confirmed`."
    )
    plan: Plan | None = Field(
        None,
        description=(
            "The `control` (its arm, run, hashes and overrides) and `seed_sha256`. Signed at the first "
            "vote, so that a test cannot be dropped unseen."
        ),
    )
    poll: Poll | None = Field(
        None,
        description=("Signed when the last votes are handed in. `verify` recomputes the sides and the result from it."),
    )
    # The rest is format 2.
    reported: list[DefectReport] = Field([], description="Defects that were saved, each a `case_id` and a `listener`.")
    withdrawn: list[DefectReport] = Field([], description="Those that were taken back.")
    awaited: list[str] = Field([], description="Named listeners who have yet to review the flags, as of this step.")
    excused: list[str] = Field([], description="Those who are no longer waited for, as of this step.")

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
                its_pseudonym = given.setdefault(name_key(listener), pseudonym(len(taken) + 1))
                taken.add(its_pseudonym)
            else:
                taken.add(listener)
    return given
