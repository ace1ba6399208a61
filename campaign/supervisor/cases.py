"""The cold request and the warm cases: send each, and keep the evidence."""

import asyncio
from typing import Any

from campaign.corpora.corpus import Case
from campaign.evidence.records import CANONICAL_SUFFIX, NOT_AUDIO_SUFFIX, CaseRow, request_id
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import decode
from campaign.speech.checks import check_audio
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure
from campaign.speech.figures import figures_of, timeline_of
from campaign.speech.judge import CODES_SUFFIX, judge
from campaign.supervisor.cpu_meter import CpuMeter
from campaign.supervisor.guarded_server import Line
from campaign.supervisor.probes import allocator_peak


class Speaker:
    def __init__(self, line: Line, writer: RunWriter, *, memory_is_the_servers: bool) -> None:
        self._line, self._writer, self._memory_is_the_servers = line, writer, memory_is_the_servers
        self._request, self._cases = line.resolved.arm.request, line.resolved.cases
        self._cpu = CpuMeter(line.watch.guard_pid, line.address, server_is_ours=memory_is_the_servers)
        self.last_request_sent: str | None = None

    async def speak_cold(self) -> None:
        if failure := await self._speak(0, self._cases[0], self._request.cold_timeout_s):
            self._line.stop_unless_stopped("cold_failed", f"the cold request failed: {failure.message}")

    async def speak_warm(self) -> None:
        for position, case in enumerate(self._cases, 1):
            if self._line.is_stopped:
                return
            await self._speak(position, case, self._request.timeout_s)

    async def _speak(self, position: int, case: Case, timeout_s: float) -> Failure | None:
        line, phase = self._line, "warm" if position else "cold"
        mark = {"phase": phase, "request_id": request_id(position), "case_id": case.id}
        body = line.client.body_for(case)
        ack = await line.watch.sync(mark)
        if position <= 1:  # from there on, each lap begins where the last one ended
            await self._cpu.lap(ack)
        if not line.is_stopped:
            self._writer.log.info("request_sent", **mark)
            await asyncio.to_thread(self._writer.sync_events)
        if line.is_stopped:  # that very write may have failed
            return None
        self.last_request_sent = mark["request_id"]
        exchange, ack = await line.speak(body, case.text, timeout_s=timeout_s, then={"phase": phase})
        facts = mark | {
            "text_characters": len(case.text),
            "server_memory_bytes": ack["server_memory_bytes"] if ack and self._memory_is_the_servers else None,
            "cpu": await self._cpu.lap_with_speed(ack),
            "allocator_peak_bytes": await allocator_peak(line),
        }
        if failure := await asyncio.to_thread(self._keep, exchange, case, body, facts):
            await line.look_for_the_server()
        return failure

    def _keep(self, exchange: Exchange, case: Case, body: dict[str, Any], facts: dict[str, Any]) -> Failure | None:
        """Decodes and writes, on a thread so that the heartbeat goes on. No request is in flight meanwhile."""
        judged = judge(exchange, self._request.model_copy(update={"body": body}), self._line.quote, decode)
        name, save, audio = facts["request_id"], self._writer.save_audio, judged.audio
        masker = self._line.masker
        source = masker.mask(judged.source) if judged.failure else masker.overwritten(judged.source)
        packets = bytes(exchange.codes.packets) if exchange.codes and judged.container != CODES_SUFFIX else None
        row = CaseRow(
            **facts,
            **figures_of(exchange, judged),
            failure=judged.failure,
            audio_checks=check_audio(audio.levels, audio.seconds, case) if audio else None,
            http_status=exchange.status,
            framing=judged.framing,
            source_audio=save(f"{name}.source.{judged.container or NOT_AUDIO_SUFFIX}", source) if source else None,
            canonical_audio=save(f"{name}.{CANONICAL_SUFFIX}", audio.canonical_wav) if audio else None,
            codes=save(f"{name}.{CODES_SUFFIX}", masker.overwritten(packets)) if packets else None,
        )
        self._writer.add_case(row.model_dump(mode="json") | timeline_of(exchange, judged))
        return judged.failure
