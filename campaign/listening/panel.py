"""Holding the blind test. No tally exists before the last vote, so nobody can stop, join or leave on seeing one."""

import secrets
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from campaign.arms.policy import MOST_LISTENERS
from campaign.assessment.blind_test import trials
from campaign.custody.amend import VerifiedRun
from campaign.evidence.listening import Ballot, Listening, Plan, Poll, Side, Vote, seed_sha256
from campaign.listening.clips import blinded
from campaign.listening.control import newest_control, same_control
from campaign.listening.docket import Docket, quality_of
from campaign.listening.progress import Choice, Progress, Test, listener_named
from campaign.support.errors import CampaignError


class Panel:
    def __init__(self, docket: Docket, runs_dirs: Sequence[Path], *, restart: bool) -> None:
        self._docket, self._case_ids = docket, list(docket.texts)
        self._plan_seen = _plan_in(docket.run)
        self._pair = lru_cache(maxsize=8)(self._make_pair)
        begun = self._begun()
        if begun and self._has_every_vote(begun):  # cut off before it was signed; too late to abandon it
            self.test = begun
        elif begun and not restart:
            self.test = begun
            self._control = same_control(begun.control, Path(begun.control_folder), runs_dirs, docket.verified)
        elif self._plan_seen and not restart:
            raise CampaignError(
                "a blind test of this run was begun, and its votes are not in this $CAMPAIGN_HOME; "
                "finish it where it began, or abandon it with --restart, which the assessment will state"
            )
        else:
            control, folder, self._control = newest_control(docket.run, runs_dirs, docket.verified)
            self.test = Test(control=control, control_folder=str(folder), seed=secrets.token_hex(16))

    def _begun(self) -> Test | None:
        tests, plan = self._docket.progress.tests, self._plan_seen
        if plan:
            return next((test for test in tests if seed_sha256(test.seed) == plan.seed_sha256), None)
        return next((test for test in reversed(tests) if any(test.choices.values())), None)

    @property
    def is_over(self) -> bool:
        return bool((test := self._docket.quality.blind_test) and test.tally)

    def has_finished(self, listener: str) -> bool:
        return self.is_over or len(self.test.choices.get(listener, ())) == len(self._case_ids)

    def trials_of(self, listener: str) -> list[tuple[str, Side]]:
        return trials(self.test.seed, listener, self._case_ids)

    def convene(self, expected: Sequence[str], excused: Sequence[str]) -> None:
        """Whoever is expected is waited for. Whoever is excused is not, and the votes that they gave still count."""
        test = self.test.model_copy(deep=True)
        for typed in expected:
            _seat(test, name := listener_named(typed, test.choices))
            test.excused = [other for other in test.excused if other != name]
        for typed in excused:
            if (name := listener_named(typed, test.choices)) not in test.choices:
                raise CampaignError(f"--excuse: {name!r} is not a listener here; they are {list(test.choices)}")
            test.excused = sorted({*test.excused, name})
        if not any(test.choices.values()):
            self.test = test  # a test that nobody has voted in leaves no trace
        elif self._has_every_vote(self.test):
            self._conclude()
        else:
            self._keep(test)
            self._conclude()

    def audio(self, listener: str, number: int, side: Side) -> bytes:
        case_id, arm_side = self._trial(listener, number)
        arm, control = self._pair(case_id)  # both are made for either request, so its time tells nothing
        return arm if side == arm_side else control

    def _make_pair(self, case_id: str) -> list[bytes]:
        return blinded([recordings.clip(case_id) for recordings in (self._docket.recordings, self._control)])

    def vote(self, listener: str, number: int, choice: Choice) -> None:
        case_id, _ = self._trial(listener, number)
        test = self.test.model_copy(deep=True)
        _seat(test, listener)
        test.choices[listener][case_id] = choice
        if listener.casefold() in map(str.casefold, self._docket.reviewers()):
            test.reviewed_first = sorted({*test.reviewed_first, listener})
        if not self._is_planned():
            self._keep(self.test)  # the seed, before the plan that needs it
            self._sign_plan()
        self._keep(test)
        self._conclude()

    def _trial(self, listener: str, number: int) -> tuple[str, Side]:
        if self.has_finished(listener):  # they may since have heard flagged clips, which are not blind
            raise CampaignError("your votes are all in, and can no longer change")
        if not 0 <= number < len(self._case_ids):
            raise CampaignError("the test has no such pair")
        return self.trials_of(listener)[number]

    def _keep(self, test: Test) -> None:
        def replace(progress: Progress) -> None:
            progress.tests = [*(other for other in progress.tests if other.seed != test.seed), test]

        self._docket.keep(replace)
        self.test = test

    def _has_every_vote(self, test: Test) -> bool:
        awaited = [choices for name, choices in test.choices.items() if name not in test.excused]
        counts = (sum(case_id in choices for choices in test.choices.values()) for case_id in self._case_ids)
        all_finished = all(len(choices) == len(self._case_ids) for choices in awaited)
        return all_finished and min(counts) >= self._docket.policy.min_listeners

    def _is_planned(self) -> bool:
        return self._plan_seen is not None and self._plan_seen.seed_sha256 == seed_sha256(self.test.seed)

    def _sign_plan(self) -> None:
        plan = Plan(control=self.test.control, seed_sha256=seed_sha256(self.test.seed))
        self._docket.sign(self._require_no_other_test, plan=plan)
        self._plan_seen = plan

    def _conclude(self) -> None:
        if not self._has_every_vote(self.test):
            return
        if not self._is_planned():
            self._sign_plan()
        ballots = [
            Ballot(
                listener=listener,
                votes=[
                    Vote(case_id=case_id, arm_side=arm_side, chose=choices[case_id])
                    for case_id, arm_side in self.trials_of(listener)
                    if case_id in choices
                ],
                reviewed_first=listener in self.test.reviewed_first,
            )
            for listener, choices in self.test.choices.items()
        ]
        self._docket.sign(self._require_no_other_test, poll=Poll(seed=self.test.seed, ballots=ballots))

    def _require_no_other_test(self, run: VerifiedRun) -> None:
        test = quality_of(run).blind_test
        if (test and test.tally) or _plan_in(run) != self._plan_seen:
            raise CampaignError("another blind test of this run was begun or finished meanwhile; see `campaign show`")


def _seat(test: Test, listener: str) -> None:
    if listener not in test.choices and len(test.choices) >= MOST_LISTENERS:
        raise CampaignError(f"a test has at most {MOST_LISTENERS} listeners")
    test.choices.setdefault(listener, {})


def _plan_in(run: VerifiedRun) -> Plan | None:
    plans = [step.plan for step in run.evidence.steps if isinstance(step, Listening) and step.plan]
    return plans[-1] if plans else None
