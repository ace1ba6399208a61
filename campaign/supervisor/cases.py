"""The cold request and the warm cases: send each, and keep the evidence."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from campaign.corpora.corpus import Case
from campaign.evidence.records import CANONICAL_SUFFIX, NOT_AUDIO_SUFFIX, CaseRow, request_id
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import decode
from campaign.speech.checks import check_audio
from campaign.speech.engine import Body
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure
from campaign.speech.figures import figures_of, timeline_of
from campaign.speech.judge import CODES_SUFFIX
from campaign.supervisor.engine_check import EngineCheck
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.plan import Workload
from campaign.supervisor.probes import allocator_peak
from campaign.supervisor.protocol_hint import hint_after
from campaign.supervisor.readiness import LoadingWait


class CaseSender:
    def __init__(
        self,
        server: GuardedServer,
        workload: Workload,
        allocator_path: str | None,
        writer: RunWriter,
        *,
        on_send: Callable[[str], None],
        engine_check: EngineCheck,
    ) -> None:
        """`on_send` is given each request's id as it goes out."""
        self._server, self._workload, self._allocator_path = server, workload, allocator_path
        self._writer, self._on_send = writer, on_send
        self._cpu = server.cpu_meter()
        self._engine_check = engine_check

    async def send_cold(self, loading: LoadingWait) -> None:
        """Sends the first case as the cold request, and again while the answer is 503. A failure stops the run."""
        if failure := await self._send(0, self._workload.cases[0], self._workload.cold_timeout_s, loading):
            server = self._server
            hint = await hint_after(failure, server.address, server.engine, server.stops)
            server.stop_unless_stopped("cold_failed", f"the cold request failed: {failure.message}{hint}")

    async def send_warm(self) -> None:
        """Sends every case once, in order."""
        for position, case in enumerate(self._workload.cases, 1):
            if self._server.is_stopped:
                return
            await self._send(position, case, self._workload.timeout_s)

    async def _send(
        self, position: int, case: Case, timeout_s: float, loading: LoadingWait | None = None
    ) -> Failure | None:
        server, phase = self._server, "warm" if position else "cold"
        mark = {"phase": phase, "request_id": request_id(position), "case_id": case.id}
        body = self._workload.bodies.for_case(case)
        ack = await server.guard.sync(mark)
        self._cpu.place = server.place
        if position <= 1:  # from there on, each lap begins where the last one ended
            await self._cpu.lap(ack)
        if not server.is_stopped:
            self._writer.log.info("request_sent", **mark)
            await asyncio.to_thread(self._writer.sync_events)
        if server.is_stopped:  # that very write may have failed
            return None
        self._on_send(mark["request_id"])
        deadline = time.monotonic() + timeout_s
        speak = partial(server.speak, body, case.text, next_mark={"phase": phase})
        exchange, ack = await self._engine_check.around(position, partial(speak, timeout_s=timeout_s))
        while loading and exchange.status == 503 and (left_s := await loading.time_for_another_try(deadline)):
            await server.guard.sync(mark)
            exchange, ack = await self._engine_check.around(position, partial(speak, timeout_s=left_s))
        ack = self._engine_check.vouch_for(ack)
        facts = mark | {
            "text_characters": len(case.text),
            "server_memory_bytes": ack["server_memory_bytes"] if ack and ack["is_whole"] else None,
            "cpu": await self._cpu.lap_with_speed(ack),
            "allocator_peak_bytes": await allocator_peak(server, self._allocator_path),
        }
        if loading and loading.refusals:
            facts |= {"not_ready_answers": loading.refusals, "not_ready_s": round(loading.waited_s, 3)}
        if failure := await asyncio.to_thread(self._keep, exchange, case, body, facts):
            await server.stop_if_gone()
        await self._engine_check.after_a_case(position)
        return failure

    def _keep(self, exchange: Exchange, case: Case, body: Body, facts: dict[str, Any]) -> Failure | None:
        """Decodes and writes, on a thread so that the heartbeat goes on. No request is in flight meanwhile."""
        judged = self._server.judge(exchange, body, decode)
        name, save, audio = facts["request_id"], self._writer.save_audio, judged.audio
        masker = self._server.masker
        source = masker.mask(judged.source) if judged.failure else masker.overwritten(judged.source)
        packets = bytes(exchange.codes.packets) if exchange.codes and judged.container != CODES_SUFFIX else None
        row = CaseRow(
            **facts,
            **figures_of(exchange, judged),
            failure=judged.failure,
            audio_checks=check_audio(audio.levels, audio.seconds, case) if audio else None,
            http_status=exchange.status,
            client_delay_ms=exchange.client_delay_ms,
            framing=judged.framing,
            source_audio=save(f"{name}.source.{judged.container or NOT_AUDIO_SUFFIX}", source) if source else None,
            canonical_audio=save(f"{name}.{CANONICAL_SUFFIX}", audio.canonical_wav) if audio else None,
            codes=save(f"{name}.{CODES_SUFFIX}", masker.overwritten(packets)) if packets else None,
        )
        self._writer.add_case(row.model_dump(mode="json") | timeline_of(exchange, judged))
        return judged.failure
