"""What a load phase does with its audio: keep a seeded few answers, and notice one that went to two requests."""

import asyncio
import hashlib
import heapq
from typing import NamedTuple

from campaign.arms.load_plan import uniform
from campaign.corpora.corpus import Case
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import decode
from campaign.speech.checks import check_audio
from campaign.speech.exchange import Exchange
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.plan import Workload

KEPT_PER_PHASE = 3
_MOST_REMEMBERED = 1024  # answers' hashes: twice as many as can be open at once


class _HeldAnswer(NamedTuple):
    lot: float
    case: Case
    exchange: Exchange


class AudioSample:
    """Holds the answers of a phase that drew the highest lots, so that each has the same chance however many come."""

    def __init__(self, seed: int, phase: str) -> None:
        self._seed, self._phase = seed, phase
        self._held: list[_HeldAnswer] = []

    def offer(self, number: int, case: Case, exchange: Exchange) -> None:
        """`number` is the request's place in the order of sending."""
        lot = uniform(self._seed, f"{self._phase}:audio", number)
        answers = [*self._held, _HeldAnswer(lot, case, exchange)]
        self._held = heapq.nlargest(KEPT_PER_PHASE, answers, key=lambda answer: answer.lot)

    async def keep(self, server: GuardedServer, workload: Workload, writer: RunWriter) -> None:
        """Decodes and stores them. Nothing may be in flight."""
        for _, case, exchange in self._held:
            judged = await asyncio.to_thread(server.judge, exchange, workload.bodies.for_case(case), decode)
            if audio := judged.audio:
                checks = check_audio(audio.levels, audio.seconds, case)
                await asyncio.to_thread(
                    writer.add_sample, self._phase, case, audio.canonical_wav, audio.seconds, audio_checks=checks
                )


class Twins:
    """Counts the answers that were, to the byte, a recent answer to another text."""

    def __init__(self) -> None:
        self._count = 0
        self._recent: dict[bytes, Case] = {}
        self._first_pair: tuple[Case, Case] | None = None

    def note(self, case: Case, digest: bytes) -> None:
        earlier = self._recent.setdefault(digest, case)
        if earlier.text != case.text:
            self._count += 1
            self._first_pair = self._first_pair or (earlier, case)
        if len(self._recent) > _MOST_REMEMBERED:
            del self._recent[next(iter(self._recent))]

    async def mixed_up(self, server: GuardedServer, workload: Workload) -> int:
        """How many got another request's speech. None did if two such texts sound the same when sent alone, too."""
        digests = set()
        for case in self._first_pair or ():
            if server.is_stopped:
                return 0
            exchange, _ = await server.speak(workload.bodies.for_case(case), case.text, timeout_s=workload.timeout_s)
            if exchange.failure or exchange.was_refused:
                return 0
            digests.add(digest_of(exchange))
        return self._count if len(digests) > 1 else 0


def digest_of(exchange: Exchange) -> bytes:
    return hashlib.sha256(exchange.body or (exchange.codes.packets if exchange.codes else b"")).digest()
