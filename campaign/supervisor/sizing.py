"""The probes of one launch of `campaign size`. They take the place of the warm cases."""

import asyncio
import time
from collections.abc import Sequence

from campaign.arms.frozen import Configuration
from campaign.assessment.capacity.probes import judge_as_sent
from campaign.corpora.corpus import Case
from campaign.corpora.ssml import characters_inside
from campaign.evidence import records
from campaign.evidence.sizing import PHASE, Answer, Measurement, Probe, ProbeRow, Sizing
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import Decoded, decode
from campaign.speech.exchange import Exchange
from campaign.speech.figures import figures_of
from campaign.supervisor.guarded_server import GuardedServer, allow_enough_sockets, unless_stopped
from campaign.supervisor.lag import longest_delay_ms, watch_our_lag
from campaign.supervisor.load_audio import Twins, digest_of
from campaign.supervisor.plan import Workload

_TRIES_AT_A_LENGTH = 20
_READING_S, _READING_SHARE = 0.03, 0.1  # between readings of memory at least, and their most of the time
_LONG_SILENCE_S = 2.0


async def send_probes(
    server: GuardedServer, sizing: Sizing, arm: Configuration, workload: Workload, writer: RunWriter
) -> None:
    """Sends the launch's probes in order, until one is not answered correctly or would outlast the time."""
    allow_enough_sockets()
    sender, measured = _ProbeSender(server, workload, writer), list(sizing.earlier)
    deadline, pace_s = time.monotonic() + sizing.seconds, 0.0
    for probe in sizing.probes:
        if server.is_stopped:
            return
        began, characters = time.monotonic(), probe.characters * probe.listeners
        has_time = began + pace_s * characters <= deadline
        row = await sender.send(probe) if has_time else ProbeRow(probe=probe, answers=[])
        pace_s = (time.monotonic() - began) / characters
        writer.add_row(records.SIZE, row)
        measured.append(Measurement(**dict(row), launch=sizing.launch))
        if judge_as_sent(measured, arm)[-1].fault:
            return


class _ProbeSender:
    def __init__(self, server: GuardedServer, workload: Workload, writer: RunWriter) -> None:
        self._server, self._workload, self._writer = server, workload, writer
        self._cpu = server.cpu_meter()

    async def send(self, probe: Probe) -> ProbeRow:
        """Sends every listener's text at once, and judges the answers when all have ended."""
        server = self._server
        cases = [await asyncio.to_thread(self._text_for, probe) for _ in range(probe.listeners)]
        exchanges = [Exchange() for _ in cases]
        await self._cpu.lap(await server.guard.sync({"phase": PHASE, "case_id": probe.name}))
        self._writer.log.info("size_probe", name=probe.name)
        speaking = asyncio.create_task(unless_stopped(self._speak_all(cases, exchanges), server.stops))
        await self._watch_memory_closely(speaking)
        cpu = await self._cpu.lap(await server.guard.sync(exact=True, keep=True))
        if any(exchange.failure or exchange.was_refused for exchange in exchanges):
            await server.wait_for_a_stop()
            await server.stop_if_gone()
        if server.is_stopped or not speaking.result():
            return ProbeRow(probe=probe, answers=[], cpu=cpu, was_stopped=True)
        answers, twins = [], Twins()
        for place, (case, exchange) in enumerate(zip(cases, exchanges, strict=True)):
            is_kept = place in (0, len(cases) - 1)
            answers.append(await asyncio.to_thread(self._judge, probe, case, exchange, is_kept=is_kept))
            if not answers[-1].failure:
                twins.note(case, await asyncio.to_thread(digest_of, exchange))
        is_mixed_up = await twins.mixed_up(server, self._workload) > 0
        return ProbeRow(probe=probe, answers=answers, is_mixed_up=is_mixed_up, cpu=cpu)

    async def _watch_memory_closely(self, speaking: asyncio.Task[bool]) -> None:
        """Asks for close readings until `speaking` is done. Far from its limits the guard would miss a brief peak."""
        while not speaking.done():
            began = time.monotonic()
            await self._server.guard.sync(exact=True)
            await asyncio.wait([speaking], timeout=max(_READING_S, (time.monotonic() - began) / _READING_SHARE))

    def _text_for(self, probe: Probe) -> Case:
        """A fresh text, if possible of exactly the probe's length, as a server's limit may be a round number."""
        tried = []
        for _ in range(_TRIES_AT_A_LENGTH):
            tried.append(self._workload.fresh.of_length(probe.characters, punctuated=probe.punctuated))
            if len(tried[-1].text) == probe.characters:
                break
        return max(tried, key=lambda case: len(case.text))

    async def _speak_all(self, cases: Sequence[Case], exchanges: Sequence[Exchange]) -> None:
        engine, workload = self._server.engine, self._workload
        lags_ms: list[float] = []
        watching = asyncio.create_task(watch_our_lag(lags_ms.append))
        try:
            async with asyncio.TaskGroup() as listeners:
                for case, exchange in zip(cases, exchanges, strict=True):
                    body = workload.bodies.for_case(case)
                    listeners.create_task(engine.speak(body, case.text, exchange, timeout_s=workload.timeout_s))
        finally:
            watching.cancel()
        for exchange in exchanges:
            exchange.client_delay_ms = longest_delay_ms(lags_ms)

    def _judge(self, probe: Probe, case: Case, exchange: Exchange, *, is_kept: bool) -> Answer:
        judged = self._server.judge(exchange, self._workload.bodies.for_case(case), decode)
        if judged.failure:
            return Answer(characters=characters_inside(case.text), failure=judged.failure)
        figures, audio, clip = figures_of(exchange, judged), judged.audio, None
        if audio and is_kept:
            clip = self._writer.add_sample(probe.name, case, audio.canonical_wav, audio.seconds).sample_id
        spoken_s = _spoken_s(audio) if audio else figures.get("token_audio_s")
        figures["client_delay_ms"] = exchange.client_delay_ms
        return Answer(**figures, characters=characters_inside(case.text), failure=None, spoken_s=spoken_s, clip=clip)


def _spoken_s(audio: Decoded) -> float:
    """The audio's length without a long silence, with which a server may fill what it does not say."""
    silence_s = audio.levels.longest_silence_s
    return audio.seconds - (silence_s if silence_s > _LONG_SILENCE_S else 0)
