"""A blind comparison of any two runs of one corpus. It signs and stores nothing, so it bears on no promotion."""

import secrets
import threading
import time
from functools import lru_cache
from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.responses import Response

from campaign.assessment.blind_test import count_votes, trials
from campaign.assessment.model import Tally
from campaign.custody.verified import read_verified
from campaign.evidence.steps import Ballot, Side, Vote
from campaign.listening.clips import Recordings, blinded
from campaign.listening.page_state import Json, one_line
from campaign.listening.saved_answers import Choice
from campaign.listening.web import StalePage, page_app
from campaign.support.errors import CampaignError

_LISTENER = "you"
_TO_LEARN_THE_RESULT_S = 3  # a page whose last request was lost repeats it


class InformalTest:
    """One listener's votes on the cases that both runs spoke."""

    def __init__(self, folder: Path, control: Path, *, signers: Path | None, key: Path | None) -> None:
        runs = [read_verified(each, signers=signers, key=key, allow_withheld=True) for each in (folder, control)]
        ours, theirs = (run.evidence for run in runs)
        if ours.runtime.run_id == theirs.runtime.run_id:
            raise CampaignError(f"--control: {theirs.runtime.run_id} is the run itself; name another")
        if ours.arm.corpus_sha256 != theirs.arm.corpus_sha256:
            raise CampaignError(f"--control: {theirs.runtime.run_id} spoke another corpus, so its clips make no pairs")
        self.run_id, self.control_id = ours.runtime.run_id, theirs.runtime.run_id
        self._recordings = [Recordings(folder, ours), Recordings(control, theirs)]
        in_both = set(self._recordings[0].playable) & set(self._recordings[1].playable)
        self._texts = {case.id: case.text for case in ours.corpus if case.id in in_both}
        if not self._texts:
            raise CampaignError("--control: no case has audio in both runs")
        self.pairs = trials(secrets.token_hex(16), _LISTENER, list(self._texts))
        self.edition = secrets.token_hex(8)
        self._choices: dict[str, Choice] = {}
        self._handed_in_at: float | None = None
        self._clips = lru_cache(maxsize=8)(lambda case_id: blinded([each.clip(case_id) for each in self._recordings]))

    def _pair(self, number: int) -> tuple[str, Side]:
        if self.is_over or not 0 <= number < len(self.pairs):
            raise CampaignError("that pair is not open to a vote")
        return self.pairs[number]

    def audio(self, number: int, side: Side) -> bytes:
        case_id, run_side = self._pair(number)
        ours, theirs = self._clips(case_id)
        return ours if side == run_side else theirs

    def vote(self, number: int, choice: Choice) -> None:
        self._choices[self._pair(number)[0]] = choice

    def hand_in(self) -> None:
        if left := len(self.pairs) - len(self._choices):
            raise CampaignError(f"{left} pair(s) have no answer yet")
        self._handed_in_at = time.monotonic()

    @property
    def is_over(self) -> bool:
        return self._handed_in_at is not None

    def may_close(self) -> bool:
        return self._handed_in_at is not None and time.monotonic() > self._handed_in_at + _TO_LEARN_THE_RESULT_S

    def tally(self) -> Tally | None:
        """Of the pairs that have an answer, by the blind test's own rule. None if none has."""
        sides = dict(self.pairs)
        votes = [Vote(case_id=case_id, arm_side=sides[case_id], chose=side) for case_id, side in self._choices.items()]
        ballot = Ballot(listener=_LISTENER, votes=votes)
        return count_votes([ballot], list(self._choices), self.control_id, min_listeners=1) if votes else None

    def result(self, tally: Tally) -> dict[str, str]:
        """The tally in words, by label."""
        preferred = {"win": self.run_id, "loss": self.control_id}.get(tally.result, "neither has a clear lead")
        counts = f"{tally.arm_preferred} for {self.run_id}, {tally.control_preferred} for {self.control_id}"
        return {
            "Preferred": preferred,
            "Votes": f"{counts}, {tally.tied} tied",
            "Note": "nothing was signed or stored, and this bears on no promotion",
        }

    def page_state(self) -> Json:
        """What the page is told. It names no run before the votes are handed in."""
        shared = {"listener": None, "edition": self.edition, "is_informal": True}
        if self.is_over and (tally := self.tally()):
            return shared | {"screen": "preference", "facts": list(self.result(tally).items())}
        pairs: list[Json] = [
            {"text": one_line(self._texts[case_id]), "answer": self._choices.get(case_id), "defects": []}
            for case_id, _ in self.pairs
        ]
        return shared | {"screen": "pairs", "pairs": pairs}


def informal_app(test: InformalTest) -> FastAPI:
    """The listening page, with its pairs alone."""
    router, lock = APIRouter(), threading.Lock()

    def require_current(edition: str) -> None:
        if edition != test.edition:
            raise StalePage("this page was from an earlier test or another run, so its answer was not saved")

    @router.get("/screen")
    def screen() -> Json:
        with lock:
            return test.page_state()

    @router.get("/pairs/{number}/{side}.wav")
    def audio(number: int, side: Side, edition: str) -> Response:
        require_current(edition)
        return Response(test.audio(number, side), media_type="audio/wav")

    @router.post("/pairs/{number}")
    def vote(number: int, answer: Choice, edition: str) -> Json:
        require_current(edition)
        with lock:
            test.vote(number, answer)
            return test.page_state()

    @router.post("/hand-in")
    def hand_in(edition: str) -> Json:
        require_current(edition)
        with lock:
            test.hand_in()
            return test.page_state()

    return page_app(router)
