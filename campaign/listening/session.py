"""One `campaign listen`: who takes part, what there is to listen to, and when it is over."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from campaign.arms.policy import MOST_LISTENERS
from campaign.evidence.steps import name_key
from campaign.listening.answer_store import AnswerStore, open_answer_store
from campaign.listening.clip_review import ClipReview
from campaign.listening.saved_answers import SavedAnswers, add_once
from campaign.listening.voting import BlindVoting
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content

_ASLEEP_S = 120  # a phone that is locked says nothing, and its listener may be back
_BETWEEN_POLLS_S = 5  # a page asks for news every two seconds


class SessionOptions(NamedTuple):
    """The options of `campaign listen`."""

    runs_dir: Path
    signers: Path | None = None
    key: Path | None = None
    listeners: Sequence[str] = ()
    excused: Sequence[str] = ()
    dropped: Sequence[str] = ()
    flags_only: bool = False
    all_clips: bool = False
    restart: bool = False


@contextmanager
def open_session(folder: Path, options: SessionOptions) -> Iterator["ListeningSession"]:
    """Opens a run for listening. On the way out, it signs any notes that the run lacks."""
    with open_answer_store(folder, signers=options.signers, key=options.key) as store:
        store.update_record()  # a saved defect counts even if the options turn out to be wrong
        yield ListeningSession(store, options)
        store.update_record(with_notes=True)


class ListeningSession:
    """Holds a run's blind test and clip review together, and knows who is still waited for."""

    def __init__(self, store: AnswerStore, options: SessionOptions) -> None:
        self.store, self.review = store, ClipReview(store)
        self.no_test_because = "--flags-only was given" if options.flags_only else _why_no_test(store)
        if options.restart and self.no_test_because:
            raise CampaignError(f"there is no blind test to restart: {self.no_test_because}")
        flags_are_settled = store.flags() and not (self.review.open_flags() or self.unsigned or store.awaited())
        # Naming a listener does not by itself reopen a finished run, so a command that is repeated exits.
        self._waits_for_names = options.all_clips or not (flags_are_settled and _why_no_test(store))
        self._apply(options, store.answers.model_copy(deep=True))  # a wrong name is refused before anything changes
        self.voting: BlindVoting | None = None
        if not self.no_test_because:
            runs_dirs = list(dict.fromkeys((options.runs_dir.resolve(), store.folder.parent)))
            self.voting = BlindVoting(store, runs_dirs, restart=options.restart)
        with store.saving() as answers:
            self._apply(options, answers)
        for listener in filter(store.answers.is_excused_or_dropped, store.answers.names):
            self.review.sign(listener, defects_only=True)
        if self.voting:
            self.voting.conclude()
        store.update_record()
        is_unheard = not (options.flags_only or store.flags() or store.quality.blind_test or self.voting)
        # Any clip is offered until its listeners finish.
        self.is_for_browsing = (options.all_clips or is_unheard) and bool(store.recordings.playable)
        self._finished: set[str] = set()
        self._listening_until: dict[str, float] = {}  # by listener, as are the pages that wait for the result
        self._waiting_until: dict[str, float] = {}

    def _apply(self, options: SessionOptions, answers: SavedAnswers) -> None:
        """Applies --listener, --excuse and --drop to these answers."""

        def known(option: str, typed: str) -> str:
            name = answers.spelling_of(typed)
            if name not in answers.names:
                everyone = ", ".join(answers.names) or "nobody yet"
                raise CampaignError(f"{option}: {name!r} is not a listener here (the listeners: {everyone})")
            return name

        for typed in options.listeners:
            name = _with_room_for(answers.spelling_of(typed), answers)
            if self._waits_for_names:
                answers.expect(name)
            else:
                answers.enrol(name)
        for typed in options.excused:
            add_once(answers.excused, known("--excuse", typed))
        for typed in options.dropped:
            name = known("--drop", typed)
            if self.store.is_counted(name):
                raise CampaignError(f"--drop: the blind test is over, and the votes of {name!r} are signed")
            answers.drop(name)

    @property
    def edition(self) -> str:
        """An id of the run and its test. A page that was drawn for another edition numbers other clips."""
        return sha256_of_content([self.store.answers_path.stem, self.voting and self.voting.test.seed])[:16]

    @property
    def listeners(self) -> list[str]:
        return [name for name in self.store.answers.names if name not in self.store.answers.dropped]

    def likelier_names(self, listener: str) -> list[str] | None:
        """The names to offer in place of one that may be mistyped. None if it is taken as it is."""
        answers = self.store.answers
        if listener in self.listeners:
            return None
        by_key = {name_key(name): name for name in self.listeners}
        similar = [by_key[key] for key in get_close_matches(name_key(listener), by_key)]
        if similar or answers.expected or listener in answers.dropped:
            return [name for name in dict.fromkeys((*similar, *answers.expected)) if name in self.listeners]
        _with_room_for(listener, answers)
        return None

    def join(self, listener: str) -> None:
        """Lets a name in that was queried."""
        with self.store.saving() as answers:
            answers.take_part(_with_room_for(listener, answers))
            if answers.expected and listener not in answers.expected:
                add_once(answers.off_list, listener)

    def require_voting(self) -> BlindVoting:
        if not self.voting:
            raise CampaignError(f"there is no blind test: {self.no_test_because}")
        return self.voting

    def is_voting(self, listener: str) -> bool:
        return self.voting is not None and not self.voting.has_finished(listener)

    def review_for(self, listener: str) -> ClipReview:
        """The clip review, which is refused to a listener who is still voting."""
        if self.is_voting(listener):
            raise CampaignError("finish the blind test first: the arm's clips would give its voice away")
        return self.review

    @property
    def awaits_votes(self) -> bool:
        return self.voting is not None and not self.voting.is_over

    @property
    def unsigned(self) -> dict[str, int]:
        """How many verdicts each listener who is waited for has saved and not signed."""
        listeners = [name for name in self.listeners if not self.store.answers.is_excused_or_dropped(name)]
        return {name: len(verdicts) for name in listeners if (verdicts := self.store.unsigned(name))}

    @property
    def yet_to_hand_in(self) -> list[str]:
        if not (self.voting and self.awaits_votes):
            return []
        voters = [name for name in self.voting.listeners if not self.voting.has_finished(name)]
        return [name for name in voters if not self.store.answers.is_excused_or_dropped(name)]

    @property
    def waited_for(self) -> list[str]:
        """Those who hold the verdict up until they come back or are excused."""
        return list(dict.fromkeys((*self.yet_to_hand_in, *self.store.awaited(), *self.unsigned)))

    def how_to_excuse(self, listener: str) -> str:
        """Advice on going on without this listener. It never tells whose side of a pair was marked."""
        words = (
            f"if {listener} will not come back, start `campaign listen` again with `{option_for('excuse', listener)}`"
        )
        if any(review.verdict == "confirmed" for review in self.store.unsigned(listener).values()):
            return f"{words}; that signs their defect, which rejects the configuration"
        pair_defects = self.require_voting().test.defects if listener in self.yet_to_hand_in else []
        if any(defect.listener == listener for defect in pair_defects):
            return f"{words}; they marked a defect in a pair, which then rejects the configuration if it was the arm's"
        return words

    @property
    def is_done(self) -> bool:
        """Whether every vote and verdict that is needed has been signed."""
        return not (self.awaits_votes or self.review.open_flags() or self.unsigned or self.store.awaited())

    def saw_at_a_clip(self, listener: str) -> None:
        """Keeps the page served for someone who is at a clip, named or not."""
        self._listening_until[listener] = time.monotonic() + _ASLEEP_S

    def saw_leave(self, listener: str) -> None:
        """Notes that a listener's page closed. They may only be reloading, so it is served a little longer."""
        if listener in self._listening_until:
            self._listening_until[listener] = time.monotonic() + _BETWEEN_POLLS_S

    def saw_at_the_result(self, listener: str) -> None:
        """Notes that a listener waits for the result. The page is served until each has been told how it ended."""
        self._listening_until.pop(listener, None)
        self._waiting_until[listener] = 0 if self.is_ending else time.monotonic() + _BETWEEN_POLLS_S

    def may_finish(self, listener: str) -> bool:
        return self.is_for_browsing and listener not in self._finished

    def finish(self, listener: str) -> None:
        self._finished.add(listener)

    @property
    def still_listening(self) -> list[str]:
        return [name for name, until in self._listening_until.items() if until > time.monotonic()]

    @property
    def yet_to_finish(self) -> list[str]:
        """Of a session for browsing, the named listeners who have not said that they are done."""
        answers = self.store.answers
        named = answers.expected if self.is_for_browsing else []
        return [name for name in named if name not in self._finished and not answers.is_excused_or_dropped(name)]

    @property
    def is_ending(self) -> bool:
        """Whether the work is done, and nobody wants to hear more."""
        is_wanted = self.is_for_browsing and (not self._finished or bool(self.yet_to_finish))
        return not is_wanted and not self.still_listening and self.is_done

    @property
    def may_close(self) -> bool:
        """Whether it is ending, and every page that waits has been told."""
        return self.is_ending and all(until <= time.monotonic() for until in self._waiting_until.values())


def option_for(option: str, listener: str) -> str:
    """An option with a listener's name, as it is typed in a shell."""
    between = "=" if listener.startswith("-") else " "
    return f"--{option}{between}{shlex.quote(listener)}"


def _with_room_for(listener: str, answers: SavedAnswers) -> str:
    """Returns the name, or raises if the run can take no more listeners."""
    if listener not in answers.names and len(answers.names) - len(answers.dropped) >= MOST_LISTENERS:
        raise CampaignError(f"a run has at most {MOST_LISTENERS} listeners")
    return listener


def _why_no_test(store: AnswerStore) -> str | None:
    """Why no blind test can be held, or None if one can."""
    if not store.policy.control:
        return "the arm names no promotion.control"
    if store.run.assessment["outcome"] != "complete":
        return "an incomplete run is never ranked"
    if not store.recordings.has_audio:
        return "the run has no audio"
    if store.quality.blind_test and store.quality.blind_test.tally:
        return "it has been held, and is held only once"
    return None
