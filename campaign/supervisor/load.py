"""The load phases. Their audio is judged and dropped; their figures go to load.jsonl."""

import asyncio
import copy
import itertools
import resource
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from campaign.arms.measurement import MOST_IN_FLIGHT
from campaign.corpora.corpus import Case
from campaign.evidence.probes import LoadMemory, LoadPhase, LoadRequest, LoadStretch
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import Measured, measure
from campaign.speech.clock import Chunk
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure
from campaign.speech.figures import figures_of
from campaign.speech.judge import Judgement, judge
from campaign.speech.load_plan import Phase, phases_of, poisson_times, shuffled
from campaign.supervisor.cpu_meter import CpuMeter
from campaign.supervisor.guarded_server import NEWS_PATIENCE_S, Line
from campaign.supervisor.readiness import unless_stopped

_LAG_TICK_S = 0.02
_MOST_MEMORY_SAMPLES = 600
_STRETCH_S = 2  # between readings of the CPU counters, so that a busy moment shows in a long phase


async def bear_load(line: Line, writer: RunWriter, *, memory_is_the_servers: bool) -> None:
    _allow_enough_sockets()
    meter = CpuMeter(line.watch.guard_pid, line.address, server_is_ours=memory_is_the_servers)
    for phase in phases_of(line.resolved.arm.load):
        await meter.lap(await line.watch.sync({"phase": "load", "case_id": phase.name}))
        if line.is_stopped:
            return
        writer.log.info("load_phase", **phase._asdict())
        reads_memory = memory_is_the_servers and phase.kind == "soak"
        await _PhaseRun(line, writer, phase).perform(meter, reads_memory=reads_memory)


def _allow_enough_sockets() -> None:
    """macOS starts a process with 256. The server is already launched, and keeps the limit that it was given."""
    (soft, hard), needed = resource.getrlimit(resource.RLIMIT_NOFILE), 2 * MOST_IN_FLIGHT
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))


class _PhaseRun:
    """Times are seconds from the start of the measured time, so they are negative in the warm-up."""

    def __init__(self, line: Line, writer: RunWriter, phase: Phase) -> None:
        self._line, self._writer, self._phase, self._load = line, writer, phase, line.resolved.arm.load
        self._cases = itertools.cycle(shuffled(line.resolved.cases, self._load.seed))
        self._in_flight, self._suspects_the_server = 0, False
        self._lags_ms: Counter[float] = Counter()  # by value, so that a night's soak costs no memory
        self._began = time.perf_counter()
        self._zero = self._began + self._load.warmup_s

    def _now_s(self) -> float:
        return time.perf_counter() - self._zero

    async def perform(self, meter: CpuMeter, *, reads_memory: bool) -> None:
        line, decoder = self._line, self._line.client.decoder
        cpu_s, decoder_ms = time.process_time(), decoder.busy_ms if decoder else 0
        lag = asyncio.create_task(self._watch_our_lag())
        sending = asyncio.create_task(unless_stopped(self._send_all(), line.stops))
        stretch_meter = copy.copy(meter)  # from the same first reading
        interval_s = max(0.25, self._phase.measured_s / _MOST_MEMORY_SAMPLES)
        look_at_s, lap_at_s = self._now_s() + interval_s, self._now_s() + _STRETCH_S
        try:
            while not (await asyncio.wait([sending], timeout=min(look_at_s, lap_at_s) - self._now_s()))[0]:
                if self._now_s() >= look_at_s:
                    await self._look_in(reads_memory=reads_memory)
                    look_at_s = self._now_s() + interval_s
                if self._now_s() >= lap_at_s:
                    await self._end_stretch(stretch_meter)
                    lap_at_s = self._now_s() + _STRETCH_S
        finally:
            lag.cancel()
            sending.cancel()
        await self._end_stretch(stretch_meter)
        cpu = await meter.lap(await line.watch.sync())
        await self._look_in(reads_memory=False)
        elapsed_s = time.perf_counter() - self._began
        row = LoadPhase(
            phase=self._phase.name,
            kind=self._phase.kind,
            concurrency=self._phase.concurrency,
            arrivals_per_s=self._phase.arrivals_per_s,
            measured_s=self._phase.measured_s,
            finished=sending.result() and not line.is_stopped,
            client_lag_p95_ms=_p95(self._lags_ms),
            client_cpu_percent=round(100 * (time.process_time() - cpu_s) / elapsed_s, 1),
            decoder_busy_percent=round((decoder.busy_ms - decoder_ms) / 10 / elapsed_s, 1) if decoder else None,
            cpu=cpu,
        )
        self._writer.add_load_row(row)

    async def _end_stretch(self, meter: CpuMeter) -> None:
        if cpu := await meter.lap(await self._line.watch.sync()):
            self._writer.add_load_row(LoadStretch(phase=self._phase.name, until_s=self._now_s(), cpu=cpu))

    async def _look_in(self, *, reads_memory: bool) -> None:
        if self._suspects_the_server:
            self._suspects_the_server = False
            await self._line.look_for_the_server()
        if reads_memory and 0 <= (at_s := self._now_s()) <= self._phase.measured_s:
            ack = await self._line.watch.sync(exact=True)
            if ack and (size := ack["server_memory_bytes"]) and not self._line.is_stopped:
                self._writer.add_load_row(LoadMemory(phase=self._phase.name, at_s=at_s, server_memory_bytes=size))

    async def _watch_our_lag(self) -> None:
        """A timer is late by as much as a chunk's timestamp would be."""
        while True:
            due_s = self._now_s() + _LAG_TICK_S
            await asyncio.sleep(_LAG_TICK_S)
            if due_s >= 0:
                self._lags_ms[round(max(0, self._now_s() - due_s) * 1000, 1)] += 1

    async def _send_all(self) -> None:
        """What is in flight at the end is waited for, or the slowest answers would be the ones left out."""
        phase = self._phase
        async with asyncio.TaskGroup() as senders:
            for _ in range(phase.concurrency or 0):
                senders.create_task(self._send_in_turn())
            times = poisson_times(self._load.seed, phase.name, phase.arrivals_per_s) if phase.arrivals_per_s else ()
            for due_s in (at_s - self._load.warmup_s for at_s in times):
                await asyncio.sleep(min(due_s, phase.measured_s) - self._now_s())
                if due_s >= phase.measured_s:
                    break
                senders.create_task(self._send(next(self._cases), due_s))

    async def _send_in_turn(self) -> None:
        due_s = self._now_s()
        while due_s < self._phase.measured_s and not self._line.is_stopped:
            due_s = await self._send(next(self._cases), due_s)

    async def _send(self, case: Case, due_s: float) -> float:
        """Returns when the next request of a closed loop is due."""
        line, exchange, body = self._line, Exchange(), self._line.client.body_for(case)
        request = line.resolved.arm.request.model_copy(update={"body": body})
        late_ms = max(0, self._now_s() - due_s) * 1000
        facts: dict[str, Any] = {"phase": self._phase.name, "case_id": case.id, "due_s": due_s, "late_ms": late_ms}
        if line.is_stopped:
            return due_s
        if self._in_flight >= MOST_IN_FLIGHT:
            unsent = Failure(kind="not_run", message=f"{MOST_IN_FLIGHT} requests were already open")
            self._writer.add_load_row(LoadRequest(**facts, failure=unsent))
            return due_s
        self._in_flight += 1
        try:
            await line.client.speak(body, case.text, exchange, timeout_s=request.timeout_s)
            ended_s = facts["ended_s"] = self._now_s()
            judged = await asyncio.to_thread(judge, exchange, request, line.quote, measure)
            if judged.failure:  # it may be our own kill; the wait also keeps a refusing server from being hammered
                await line.wait_for_a_stop(NEWS_PATIENCE_S)
                self._suspects_the_server, ended_s = True, self._now_s()
        finally:
            self._in_flight -= 1
            if line.is_stopped:
                line.blame(exchange, finished=False)
                facts.setdefault("ended_s", self._now_s())
                self._writer.add_load_row(LoadRequest(**facts, failure=exchange.failure))
        if not line.is_stopped:
            self._writer.add_load_row(LoadRequest(**facts, **self._figures(exchange, judged, due_s)))
        return ended_s

    def _figures(self, exchange: Exchange, judged: Judgement[Measured], due_s: float) -> dict[str, Any]:
        if judged.failure:
            return {"failure": judged.failure}
        zero_s = exchange.zero_ns / 1e9 - self._zero
        waited_ms = max(0, zero_s - due_s) * 1000 if self._phase.kind == "poisson" else 0
        figures = figures_of(exchange, judged, waited_ms=waited_ms) | {"failure": None}
        if audio := judged.audio:
            arrivals = judged.chunks or [Chunk(exchange.reads[-1][0], audio.samples)]
            within = sum(samples for t_ms, samples in arrivals if 0 <= zero_s + t_ms / 1000 < self._phase.measured_s)
            figures["audio_in_window_s"] = within / audio.sample_rate
        return figures


def _p95(counts: Counter[float]) -> float | None:
    values = sorted(counts)
    totals = itertools.accumulate(counts[value] for value in values)
    return next((value for value, total in zip(values, totals, strict=True) if total >= 0.95 * counts.total()), None)
