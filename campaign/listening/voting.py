"""The blind test: each listener hears every case from the arm and from its control, and votes.

No tally exists before the last vote, so nobody can stop, join or leave on seeing one.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from campaign.assessment.blind_test import trials
from campaign.evidence.steps import Ballot, Plan, Poll, Side, Vote, seed_sha256
from campaign.listening.answer_store import AnswerStore, listening_steps
from campaign.listening.clips import blinded
from campaign.listening.control_run import newest_control, same_control
from campaign.listening.saved_answers import Choice, PairDefect, SavedTest, add_once
from campaign.support.errors import CampaignError


class BlindVoting:
    """Resumes or begins a run's blind test, takes its votes, and signs them once they are all in."""

    def __init__(self, store: AnswerStore, runs_dirs: Sequence[Path], *, restart: bool) -> None:
        self._store, self._case_ids = store, list(store.texts)
        self._pair = lru_cache(maxsize=8)(self._make_pair)
        begun, plan = self._test_to_resume(), self._signed_plan()
        if begun and self._has_every_vote(begun):  # cut off before it was signed; too late to abandon it
            self._as_opened = begun
            self.conclude()
        elif begun and not restart:
            self._as_opened = begun
            self._control = same_control(begun.control, Path(begun.control_folder), runs_dirs, store.verified)
        elif plan and not restart and plan.seed_sha256 not in store.answers.abandoned_plans:
            raise CampaignError(
                "a blind test of this run was begun, and its votes are not in this $CAMPAIGN_HOME; "
                "finish it where it began, or abandon it with --restart, which the assessment will state"
            )
        else:
            control, folder, self._control = newest_control(store.run, runs_dirs, store.verified)
            seed, salt = secrets.token_hex(16), secrets.token_hex(16)
            self._as_opened = SavedTest(control=control, control_folder=str(folder), seed=seed, salt=salt)
            self._abandon_others()

    def _signed_plan(self) -> Plan | None:
        """The newest plan that is signed into the run, if any."""
        plans = [step.plan for step in listening_steps(self._store.run) if step.plan]
        return plans[-1] if plans else None

    def _test_to_resume(self) -> SavedTest | None:
        """The saved test to go on with, if there is one."""
        answers, plan = self._store.answers, self._signed_plan()
        tests = [test for test in reversed(answers.tests) if test.state != "abandoned"]
        if plan and plan.seed_sha256 not in answers.abandoned_plans:
            return next((test for test in tests if seed_sha256(test.seed) == plan.seed_sha256), None)
        return next((test for test in tests if test.has_begun), None)

    def _abandon_others(self) -> None:
        """Marks every earlier test that is still open as abandoned."""
        with self._store.saving() as answers:
            if plan := self._signed_plan():
                add_once(answers.abandoned_plans, plan.seed_sha256)
            for test in answers.tests:
                if test.state == "open":
                    test.state = "abandoned"

    @property
    def test(self) -> SavedTest:
        """The test as it stands. One that nobody has answered in is not saved, and leaves no trace."""
        saved = (test for test in self._store.answers.tests if test.seed == self._as_opened.seed)
        return next(saved, self._as_opened)

    @property
    def is_over(self) -> bool:
        signed = self._store.quality.blind_test
        return bool(signed and signed.tally)

    @property
    def listeners(self) -> list[str]:
        """Those who were named, and those who have begun."""
        return self._listeners_of(self.test)

    def _listeners_of(self, test: SavedTest) -> list[str]:
        answers = self._store.answers
        return [name for name in dict.fromkeys((*answers.expected, *test.choices)) if name not in answers.dropped]

    def has_finished(self, listener: str) -> bool:
        return self.test.state == "closed" or listener in self.test.handed_in

    def trials_of(self, listener: str) -> list[tuple[str, Side]]:
        """This listener's pairs in their order: each case, and the side on which the arm plays."""
        return trials(self.test.seed, self.test.order_key(listener), self._case_ids)

    def audio(self, listener: str, number: int, side: Side) -> bytes:
        """One side of a pair, as a WAV file."""
        case_id, arm_side = self._trial(listener, number)
        arm, control = self._pair(case_id)  # both are made for either request, so its time tells nothing
        return arm if side == arm_side else control

    def _make_pair(self, case_id: str) -> list[bytes]:
        return blinded([recordings.clip(case_id) for recordings in (self._store.recordings, self._control)])

    def vote(self, listener: str, number: int, choice: Choice, *, browser: str | None = None) -> None:
        case_id, _ = self._trial(listener, number)
        with self._answering(listener, browser) as test:
            test.choices[listener][case_id] = choice

    def mark_defect(self, listener: str, number: int, side: Side, *, is_heard: bool) -> None:
        """Saves that a defect was heard on one side of a pair, or takes that back."""
        case_id, arm_side = self._trial(listener, number)
        defect = PairDefect(listener=listener, case_id=case_id, is_the_arm=side == arm_side)
        with self._answering(listener) as test:
            test.defects = [other for other in test.defects if other != defect]
            if is_heard:
                test.defects.append(defect)

    def defects_marked(self, listener: str, case_id: str, arm_side: Side) -> list[Side]:
        """The sides of a pair on which this listener marked a defect."""
        marked = {each.is_the_arm for each in self.test.defects if (each.listener, each.case_id) == (listener, case_id)}
        sides: tuple[Side, Side] = ("a", "b")
        return [side for side in sides if (side == arm_side) in marked]

    def hand_in(self, listener: str) -> None:
        """Makes the listener's votes final."""
        if not self.has_finished(listener):
            if left := len(self._case_ids) - len(self.test.choices.get(listener, ())):
                raise CampaignError(f"{left} pair(s) have no answer yet")
            with self._answering(listener) as test:
                test.handed_in.append(listener)
        self.conclude()
        self._store.update_record()

    def _trial(self, listener: str, number: int) -> tuple[str, Side]:
        if self.has_finished(listener):  # they may since have heard the arm's clips, labelled
            raise CampaignError("your votes are handed in, and can no longer change")
        if not 0 <= number < len(self._case_ids):
            raise CampaignError("the test has no such pair")
        return self.trials_of(listener)[number]

    @contextmanager
    def _answering(self, listener: str, browser: str | None = None) -> Iterator[SavedTest]:
        """Yields the saved test, to put this listener's answer in."""
        self._sign_plan()
        with self._store.saving() as answers:
            answers.take_part(listener)
            test = self._entry_in(answers.tests)
            test.choices.setdefault(listener, {})
            if browser:
                add_once(test.browsers.setdefault(listener, []), browser)
            if listener in answers.heard_labelled:
                add_once(test.reviewed_first, listener)
            yield test

    def _entry_in(self, tests: list[SavedTest]) -> SavedTest:
        """This test's entry among the saved ones, which is added if it has none."""
        if all(test.seed != self._as_opened.seed for test in tests):
            tests.append(self._as_opened.model_copy(deep=True))
        return next(test for test in tests if test.seed == self._as_opened.seed)

    def _has_every_vote(self, test: SavedTest) -> bool:
        """Whether nobody is awaited, and each case has as many votes as the policy asks."""
        awaited = set(self._listeners_of(test)) - set(self._store.answers.excused) - set(test.handed_in)
        counts = (sum(case_id in choices for choices in test.choices.values()) for case_id in self._case_ids)
        return test.state == "closed" or (not awaited and min(counts) >= self._store.policy.min_listeners)

    def _sign_plan(self) -> None:
        """Signs the plan into the run. It comes before the first answer, so that the test cannot be dropped unseen."""
        plan = Plan(control=self.test.control, seed_sha256=seed_sha256(self.test.seed))
        signed = self._signed_plan()
        if signed and signed.seed_sha256 == plan.seed_sha256:
            return
        with self._store.saving() as answers:  # the seed, before the plan that needs it
            self._entry_in(answers.tests)
        if self.test.salt is None:
            self._store.sign_format_1_plan(plan)
        else:
            self._store.sign(plan=plan)

    def conclude(self) -> None:
        """Signs the votes, if they are all in."""
        if self.is_over or not self._has_every_vote(self.test):
            return
        with self._store.saving() as answers:
            self._entry_in(answers.tests).state = "closed"
        self._sign_plan()
        test = self.test
        is_seed_private = test.salt is None  # its sides follow from names, so the seed would confirm a guess at one
        poll = Poll(
            seed=None if is_seed_private else test.seed,
            seed_sha256=seed_sha256(test.seed) if is_seed_private else None,
            ballots=[self._ballot(listener, choices) for listener, choices in test.choices.items()],
            dropped=[self._ballot(listener, choices) for listener, choices in test.dropped],
            control_defects=sorted({defect.case_id for defect in test.defects if not defect.is_the_arm}),
        )
        self._store.sign(poll=poll, private_seed=test.seed if is_seed_private else None)

    def _ballot(self, listener: str, choices: dict[str, Choice]) -> Ballot:
        return Ballot(
            listener=listener,
            votes=[
                Vote(case_id=case_id, arm_side=arm_side, chose=choices[case_id])
                for case_id, arm_side in self.trials_of(listener)
                if case_id in choices
            ],
            reviewed_first=listener in self.test.reviewed_first,
            order_key=self.test.order_key(listener) if self.test.salt else None,
            off_list=listener in self._store.answers.off_list,
        )
