"""The load phases. Their figures go to load.jsonl; their audio is judged, and all but a sample of it dropped."""

import asyncio
import copy
import itertools
import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from campaign.arms.load_plan import Phase, phases_of, poisson_times, shuffled
from campaign.arms.measurement import MOST_IN_FLIGHT, Load
from campaign.evidence.load import LoadMemory, LoadPhase, LoadRequest, LoadStretch
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import Measured, measure
from campaign.speech.clock import Chunk
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure, is_busy
from campaign.speech.figures import figures_of
from campaign.speech.judge import Judgement
from campaign.supervisor.cpu_meter import CpuMeter
from campaign.supervisor.guarded_server import GuardedServer, allow_enough_sockets, unless_stopped
from campaign.supervisor.lag import longest_delay_ms, watch_our_lag
from campaign.supervisor.load_audio import AudioSample, Twins, digest_of
from campaign.supervisor.plan import Workload
from campaign.supervisor.trials.session import read_holdings

_MOST_MEMORY_SAMPLES = 600
_HANDOVER_S = 0.1  # a server may still hold its place for a moment after an answer's last byte
_STRETCH_S = 2  # between readings of the CPU counters, so that a busy moment shows in a long phase


async def run_load_phases(server: GuardedServer, load: Load, workload: Workload, writer: RunWriter) -> None:
    """Runs each phase that the arm's `[load]` asks for, until there is a stop."""
    if not load.has_phases or server.is_stopped:
        return
    allow_enough_sockets()
    meter = server.cpu_meter()
    for phase in phases_of(load):
        await meter.lap(await server.guard.sync({"phase": "load", "case_id": phase.name}))
        if server.is_stopped:
            return
        writer.log.info("load_phase", **phase._asdict())
        await _PhaseRun(server, phase, load, workload, writer).perform(meter)


@dataclass
class _OpenRequest:
    """The worst that has been seen since a request was sent."""

    most_open: int = 0
    lag_ms: float = 0


class _PhaseRun:
    """One phase. Its times are seconds from the start of the measured time, so they are negative in the warm-up."""

    def __init__(self, server: GuardedServer, phase: Phase, load: Load, workload: Workload, writer: RunWriter) -> None:
        self._server, self._phase, self._load, self._workload, self._writer = server, phase, load, workload, writer
        self._cases = enumerate(map(workload.fresh.like, itertools.cycle(shuffled(workload.cases, load.seed))))
        self._open: dict[int, _OpenRequest] = {}  # by its place in the order of sending
        self._sample, self._twins, self._has_new_failure = AudioSample(load.seed, phase.name), Twins(), False
        self._lags_ms: Counter[float] = Counter()  # by value, so that a night's soak costs no memory
        self._answered_s, self._has_failed, self._early_refusals = -math.inf, False, 0
        self._began = time.perf_counter()
        self._zero = self._began + self._load.warmup_s

    def _now_s(self) -> float:
        return time.perf_counter() - self._zero

    async def perform(self, meter: CpuMeter) -> None:
        """Sends the phase's requests, takes readings meanwhile, and writes its row."""
        server = self._server
        cpu_before_s, decoder_before_ms = time.process_time(), server.engine.decoder_busy_ms
        lag = asyncio.create_task(watch_our_lag(self._count_lag))
        sending = asyncio.create_task(unless_stopped(self._send_all(), server.stops))
        stretch_meter = copy.copy(meter)  # from the same first reading
        try:
            await self._take_readings(sending, stretch_meter)
        finally:
            lag.cancel()
            sending.cancel()
        await self._end_stretch(stretch_meter)
        ack = await server.guard.sync()
        cpu = await meter.lap(ack)
        await self._check_after_a_failure()
        elapsed_s = time.perf_counter() - self._began
        decoder_percent = None
        if (decoder_ms := server.engine.decoder_busy_ms) is not None:
            decoder_percent = round((decoder_ms - (decoder_before_ms or 0)) / 10 / elapsed_s, 1)
        row = LoadPhase(
            phase=self._phase.name,
            kind=self._phase.kind,
            concurrency=self._phase.concurrency,
            arrivals_per_s=self._phase.arrivals_per_s,
            measured_s=self._phase.measured_s,
            finished=sending.result() and not server.is_stopped,
            client_lag_p95_ms=_p95(self._lags_ms),
            client_cpu_percent=round(100 * (time.process_time() - cpu_before_s) / elapsed_s, 1),
            decoder_busy_percent=decoder_percent,
            cpu=cpu,
            peak_memory_bytes=ack["peak_bytes"] if ack and ack["is_whole"] else None,
            mixed_up=await self._twins.mixed_up(server, self._workload),
        )
        self._writer.add_load_row(row)
        await self._sample.keep(server, self._workload, self._writer)

    async def _take_readings(self, sending: asyncio.Task[bool], stretch_meter: CpuMeter) -> None:
        """Reads the CPU counters, and in a soak the server's memory, at intervals until `sending` is done."""
        reads_memory = self._phase.kind == "soak"
        interval_s = max(0.25, self._phase.measured_s / _MOST_MEMORY_SAMPLES)
        check_at_s, lap_at_s = self._now_s() + interval_s, self._now_s() + _STRETCH_S
        while True:
            await asyncio.wait([sending], timeout=min(check_at_s, lap_at_s) - self._now_s())
            if sending.done():
                return
            if self._now_s() >= check_at_s:
                await self._check_after_a_failure()
                if reads_memory:
                    await self._read_memory()
                check_at_s = self._now_s() + interval_s
            if self._now_s() >= lap_at_s:
                await self._end_stretch(stretch_meter)
                lap_at_s = self._now_s() + _STRETCH_S

    async def _end_stretch(self, meter: CpuMeter) -> None:
        if cpu := await meter.lap(await self._server.guard.sync()):
            self._writer.add_load_row(LoadStretch(phase=self._phase.name, until_s=self._now_s(), cpu=cpu))

    async def _check_after_a_failure(self) -> None:
        if self._has_new_failure:
            self._has_new_failure = False
            await self._server.stop_if_gone()

    async def _read_memory(self) -> None:
        at_s = self._now_s()
        if 0 <= at_s <= self._phase.measured_s:
            ack = await self._server.guard.sync(exact=True)
            if ack and (size := ack["server_memory_bytes"]) and not self._server.is_stopped:
                holdings = await asyncio.to_thread(read_holdings, self._server, ack)
                row = LoadMemory(phase=self._phase.name, at_s=at_s, server_memory_bytes=size, holdings=holdings)
                self._writer.add_load_row(row)

    def _count_lag(self, lag_ms: float) -> None:
        for each in self._open.values():
            each.lag_ms = max(each.lag_ms, lag_ms)
        if self._now_s() >= lag_ms / 1000:  # its timer was due after the warm-up
            self._lags_ms[round(lag_ms, 1)] += 1

    async def _send_all(self) -> None:
        """Sends until the time is up, then waits for what is in flight, or the slowest answers would be left out."""
        phase = self._phase
        async with asyncio.TaskGroup() as senders:
            for _ in range(phase.concurrency or 0):
                senders.create_task(self._send_one_after_another())
            times = poisson_times(self._load.seed, phase.name, phase.arrivals_per_s) if phase.arrivals_per_s else ()
            for due_s in (at_s - self._load.warmup_s for at_s in times):
                await asyncio.sleep(min(due_s, phase.measured_s) - self._now_s())
                if due_s >= phase.measured_s:
                    break
                senders.create_task(self._send(due_s))

    async def _send_one_after_another(self) -> None:
        due_s = self._now_s()
        while due_s < self._phase.measured_s and not self._server.is_stopped:
            due_s = await self._send(due_s)
            if self._early_refusals:
                await asyncio.sleep(_HANDOVER_S)
                due_s = self._now_s()

    async def _send(self, due_s: float) -> float:
        """Sends one request and writes its row. Returns when the next request of a closed loop is due."""
        server, exchange, (number, case) = self._server, Exchange(), next(self._cases)
        body = self._workload.bodies.for_case(case)
        late_ms = max(0, self._now_s() - due_s) * 1000
        facts: dict[str, Any] = {"phase": self._phase.name, "case_id": case.id, "due_s": due_s, "late_ms": late_ms}
        if server.is_stopped:
            return due_s
        if len(self._open) >= MOST_IN_FLIGHT:
            unsent = Failure(kind="not_run", message=f"{MOST_IN_FLIGHT} requests were already open")
            self._writer.add_load_row(LoadRequest(**facts, failure=unsent))
            return due_s
        follows_an_answer = self._now_s() - self._answered_s < _HANDOVER_S
        self._open[number] = _OpenRequest()
        for each in self._open.values():
            each.most_open = max(each.most_open, len(self._open))
        try:
            await server.engine.speak(body, case.text, exchange, timeout_s=self._workload.timeout_s)
            ended_s = facts["ended_s"] = self._now_s()
            judged, digest = await asyncio.to_thread(
                lambda: (server.judge(exchange, body, measure), digest_of(exchange))
            )
            if judged.failure:  # it may be our own kill; the wait also keeps a refusing server from being hammered
                await server.wait_for_a_stop()
                self._has_new_failure, ended_s = True, self._now_s()
            else:
                self._answered_s = max(self._answered_s, ended_s)
                self._twins.note(case, digest)
                self._sample.offer(number, case, exchange)
        finally:
            seen = self._open.pop(number)
            facts |= {"most_open": seen.most_open, "client_delay_ms": longest_delay_ms([seen.lag_ms])}
            if server.is_stopped:
                server.blame(exchange, finished=False)
                facts.setdefault("ended_s", self._now_s())
                self._writer.add_load_row(LoadRequest(**facts, failure=exchange.failure))
        if follows_an_answer and is_busy(judged.failure, exchange.status):
            facts["most_open"] += 1  # to the server, that one may still have been open
            if self._excuses_an_early_refusal():
                return ended_s
        self._has_failed |= judged.failure is not None
        if not server.is_stopped:
            self._writer.add_load_row(LoadRequest(**facts, **self._figures(exchange, judged, due_s)))
        return ended_s

    def _excuses_an_early_refusal(self) -> bool:
        """Whether our own haste may explain a "busy": one for each client, if nothing else has failed.

        The clients then pause between requests, so that any later refusal is the server's.
        """
        if self._has_failed or self._early_refusals >= (self._phase.concurrency or 0):
            return False
        self._early_refusals += 1
        self._writer.log.info("load_paced", phase=self._phase.name, pause_s=_HANDOVER_S)
        return True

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
