"""Who is listening, and their answers that are not yet evidence: the stored form, and reading and writing it.

They lie in `$CAMPAIGN_HOME`, and each is on disk before it is shown. Listeners go by their names here.
"""

import hmac
import os
import unicodedata
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from campaign.custody.history import History
from campaign.evidence import records
from campaign.evidence.records import Evidence
from campaign.evidence.runs import load_assessment
from campaign.evidence.steps import Control, Review, Side, name_key
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, sha256_of_content, sync_path, write_whole
from campaign.support.home import home_folder, make_home
from campaign.support.validation import describe
from campaign.views.model.assessment import view_of
from campaign.views.text import printable

LONGEST_NAME = 60

Choice = Literal[Side, "tie"]


class PairDefect(BaseModel, frozen=True):
    """A defect heard in a blind pair. Whose clip it was stays unsaid while its listener is voting."""

    listener: str
    case_id: str
    is_the_arm: bool


class SavedTest(BaseModel):
    """A blind test. Votes are kept by side, so a glance at the file does not tell how it is going."""

    control: Control
    control_folder: str
    seed: str
    salt: str | None = None  # never published; a test that began in format 1 has none
    spellings: dict[str, str] = {}  # for such a test, each name as it was spelt when its sides were drawn
    choices: dict[str, dict[str, Choice]] = {}  # by listener, then by case
    handed_in: list[str] = []
    dropped: list[tuple[str, dict[str, Choice]]] = []
    defects: list[PairDefect] = []
    browsers: dict[str, list[str]] = {}  # by listener, those that they voted in
    reviewed_first: list[str] = []  # those who may have heard the arm's clips, labelled, before handing in
    state: Literal["open", "closed", "abandoned"] = "open"
    format_1_excused: list[str] = Field([], validation_alias="excused", exclude=True)

    @property
    def has_begun(self) -> bool:
        return any(self.choices.values()) or bool(self.dropped or self.defects)

    def order_key(self, listener: str) -> str:
        """The key that, with the seed, gives this listener's order of pairs and their sides."""
        if self.salt is None:
            return self.spellings.get(listener, listener)
        return hmac.digest(self.salt.encode(), name_key(listener).encode(), "sha256").hex()[:32]


class SavedAnswers(BaseModel):
    """Everything that listeners have said about one run."""

    format_version: Literal[1, 2] = 2
    run_id: str
    names: list[str] = []  # one spelling for each person; everything below uses it
    expected: list[str] = []  # named by `--listener`
    excused: list[str] = []
    dropped: list[str] = []
    off_list: list[str] = []  # those who joined although others had been named
    heard_labelled: list[str] = []  # those who were played a clip that they knew to be the arm's
    tests: list[SavedTest] = []  # finished ones stay, so that a copy of the run from before a test gets the same votes
    abandoned_plans: list[str] = []  # by the seed's hash
    reviews: list[Review] = []  # signed defects stay too, for the same reason
    notes: dict[str, dict[str, str]] = {}  # by listener, then by case

    def spelling_of(self, typed: str) -> str:
        """The name as it is kept. One person has one, however they space or capitalise it."""
        name = " ".join(unicodedata.normalize("NFC", typed).split())
        if not 0 < len(name) <= LONGEST_NAME or printable(name) != name:
            raise CampaignError(f"a listener's name is 1 to {LONGEST_NAME} characters, with no control characters")
        return self._known_as(name) or name

    def _known_as(self, name: str) -> str | None:
        return next((known for known in self.names if name_key(known) == name_key(name)), None)

    def enrol(self, name: str) -> str:
        """Adds the name if it is new, and returns the spelling that stands for it."""
        known = self._known_as(name)
        if known is None:
            self.names.append(name)
        return known or name

    def take_part(self, listener: str) -> None:
        """Makes a listener of whoever answers. One who had been excused is waited for again."""
        self.enrol(listener)
        self.excused = [name for name in self.excused if name != listener]
        self.dropped = [name for name in self.dropped if name != listener]

    def expect(self, listener: str) -> None:
        """Adds a listener who must be waited for."""
        self.take_part(listener)
        add_once(self.expected, listener)
        self.off_list = [name for name in self.off_list if name != listener]

    def drop(self, listener: str) -> None:
        """Sets the name's votes aside and discards its unsigned clearances. Its defects and notes stay."""
        add_once(self.dropped, listener)
        if listener in self.expected:
            add_once(self.excused, listener)
        self.reviews = [each for each in self.reviews if each.listener != listener or each.verdict == "confirmed"]
        for test in self.tests:
            choices = test.choices.pop(listener, None) if test.state == "open" else None
            if choices:
                test.dropped.append((listener, choices))
                test.handed_in = [name for name in test.handed_in if name != listener]

    def is_excused_or_dropped(self, listener: str) -> bool:
        return listener in self.excused or listener in self.dropped

    def set_verdict(self, listener: str, case_id: str, review: Review | None) -> None:
        """Replaces the listener's saved verdict on a case. None removes it."""
        others = [each for each in self.reviews if (each.listener, each.case_id) != (listener, case_id)]
        self.reviews = [*others, review] if review else others

    def add_defect(self, listener: str, case_id: str) -> None:
        confirmed = {(each.listener, each.case_id) for each in self.reviews if each.verdict == "confirmed"}
        if (listener, case_id) not in confirmed:
            defect = Review(case_id=case_id, listener=listener, verdict="confirmed", reasons=[])
            self.set_verdict(listener, case_id, defect)

    def release_pair_defects(self) -> None:
        """Turns each defect on the arm's side of a pair into an ordinary one, once its listener has stopped voting."""
        for test in self.tests:
            for defect in list(test.defects):
                has_stopped = defect.listener in test.handed_in or self.is_excused_or_dropped(defect.listener)
                if defect.is_the_arm and (has_stopped or test.state != "open"):
                    self.add_defect(defect.listener, defect.case_id)
                    test.defects.remove(defect)


def add_once(names: list[str], name: str) -> None:
    if name not in names:
        names.append(name)


def answers_path(evidence: Evidence) -> Path:
    """Where a run's answers are saved. It goes by the run's content, so it follows a run that is moved or copied."""
    identity = sha256_of_content([evidence.sha256[name] for name in (records.RUNTIME, records.CASES)])
    return make_home("listening") / f"{identity[:32]}.json"


def has_saved_defect(run_id: object, *, besides: Container[str] = ()) -> bool:
    """Whether a listener saved a defect in this run here. A quick look, for which it need not be verified."""
    for path in (home_folder() / "listening").glob("*.json"):
        with suppress(OSError, ValidationError):
            answers = SavedAnswers.model_validate_json(path.read_bytes())
            defects = (each for each in answers.reviews if each.verdict == "confirmed" and each.case_id not in besides)
            if answers.run_id == run_id and any(defects):
                return True
    return False


def unrecorded_defect_notice(run: Path) -> str | None:
    """A warning for a run that says `promotable` beside a saved defect, or else None.

    That happens if an earlier release saved the defect, or if its step failed.
    """
    try:
        assessment = load_assessment(run)
    except CampaignError:  # `verify` says what is wrong with it
        return None
    run_id = str(assessment.get("run_id"))
    flags = view_of(assessment).independent_quality.flagged_cases or ()
    harmless = {case.case_id for case in flags if case.beyond_the_need}
    is_contradicted = assessment["promotion"].get("status") == "promotable" and has_saved_defect(
        run_id, besides=harmless
    )
    if not is_contradicted or History().superseding_run(run, run_id):  # a superseded copy has a notice of its own
        return None
    return (
        "do not promote this run: a listener saved a defect on this machine, which its assessment lacks; "
        f"`campaign listen {run_id}` adds it"
    )


class AlreadyServed(CampaignError):
    """Another `listen` holds the run's answers."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps any other `listen` from these answers. Raises AlreadyServed if one has them."""
    try:
        descriptor = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise CampaignError(f"{path.parent}: {error.strerror}; set CAMPAIGN_HOME to a writable folder") from None
    try:
        if not try_lock(descriptor):
            raise AlreadyServed("another `campaign listen` is serving this run; use its page, or stop it")
        yield
    finally:
        os.close(descriptor)


def load_answers(path: Path, evidence: Evidence) -> SavedAnswers:
    """The saved answers in today's format, or empty ones."""
    try:
        answers = SavedAnswers.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return SavedAnswers(run_id=evidence.runtime.run_id)
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        if any(fault["loc"] == ("format_version",) for fault in error.errors()):
            raise CampaignError(f"{path}: these votes were saved by a newer release; upgrade campaign") from None
        raise CampaignError(f"{path}: {describe(error)}; restore the file, or move it away") from None
    return _from_format_1(answers, len(evidence.corpus)) if answers.format_version == 1 else answers


def _from_format_1(old: SavedAnswers, pairs: int) -> SavedAnswers:
    """Converts answers of format 1.

    That could spell one name in several ways, kept notes in reviews, and took the last vote as handing in.
    """
    new = SavedAnswers(run_id=old.run_id, tests=old.tests)
    for test in new.tests:
        test.spellings = {new.enrol(name): name for name in test.choices}
        test.choices = {new.enrol(name): choices for name, choices in test.choices.items()}
        test.handed_in = [name for name, choices in test.choices.items() if len(choices) == pairs]
        test.reviewed_first = [new.enrol(name) for name in test.reviewed_first]
        new.excused = [new.enrol(name) for name in test.format_1_excused]
    for review in sorted(old.reviews, key=lambda each: each.verdict == "confirmed"):  # a defect outranks a clearance
        listener = new.enrol(review.listener)
        new.set_verdict(listener, review.case_id, review.model_copy(update={"listener": listener, "note": None}))
        add_once(new.heard_labelled, listener)
        if review.note:
            notes = new.notes.setdefault(listener, {})
            notes[review.case_id] = " / ".join(filter(None, (notes.get(review.case_id), review.note)))
    return new


def save_answers(path: Path, answers: SavedAnswers) -> None:
    try:
        write_whole(path, pretty_json(answers.model_dump(mode="json")).encode(), mode=0o600)
    except OSError as error:
        raise CampaignError(f"that could not be saved: {error.strerror}; free some space and try again") from None
    sync_path(path.parent)
