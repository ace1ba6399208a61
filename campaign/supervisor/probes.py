"""Requests that are not cases: setup, the loaded model, the allocator's peak and the streaming probe."""

import asyncio
import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from campaign.arms.measurement import Attestation
from campaign.assessment.compatibility import attest
from campaign.corpora.corpus import Case
from campaign.evidence import records
from campaign.evidence.probes import ModelLists, ProbeAnswer, StreamingProbe
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import measure
from campaign.speech.clock import Chunk, pieces_of
from campaign.speech.judge import HEADER_BYTES, judge
from campaign.supervisor.guarded_server import NEWS_PATIENCE_S, Line

_ALLOCATOR_PATIENCE_S = 5.0
_MOST_NAMES = 1000
_ASKS_TO_STREAM = ("stream", "stream_format")


async def set_up(line: Line, writer: RunWriter) -> None:
    for step in line.resolved.arm.server.setup:
        await line.watch.sync({"phase": "setup"})
        body = line.resolved.filled(step.body, line.address.port, "server", "setup")
        _, fault = await line.ask(step.path, body, timeout_s=step.timeout_s)
        writer.log.info("setup_request", path=line.resolved.known_secrets.masked(step.path), fault=fault)
        if fault:
            await line.wait_for_a_stop(NEWS_PATIENCE_S)
            await line.watch.sync()
            line.stop_unless_stopped("setup_failed", f"the setup request to {step.path} {fault}")
            return


async def allocator_peak(line: Line) -> int | None:
    if path := line.resolved.arm.server.allocator_path:
        answer, _ = await line.ask(path, timeout_s=_ALLOCATOR_PATIENCE_S)
        for peak in _look_up(answer, "peak_bytes"):
            if type(peak) in (int, float) and 0 <= peak < 2**63:
                return int(peak)
    return None


async def loaded_models(line: Line, attestation: Attestation) -> tuple[list[str] | None, str | None]:
    """The names, or why there are none."""
    answer, fault = await line.ask(attestation.path, timeout_s=line.resolved.arm.request.timeout_s)
    names = [_plain(line, name) for name in _look_up(answer, attestation.field)[:_MOST_NAMES] if isinstance(name, str)]
    return None if fault else names, fault or (None if names else f"names no model under {attestation.field}")


async def attest_model(line: Line, writer: RunWriter, attestation: Attestation, before: list[str] | None) -> None:
    expected = line.resolved.filled(attestation.expect, line.address.port, "attestation", "expect")
    expected = expected or str(line.client.body_for(line.resolved.cases[0])["model"])
    after, why_unread = await loaded_models(line, attestation)
    lists = ModelLists(
        path=line.resolved.known_secrets.masked(attestation.path),
        expected=_plain(line, expected),
        is_echo=bool(re.search(rf"[/=]{re.escape(expected)}($|[/?&])", unquote(attestation.path))),
        before_cold=before,
        after_cold=after,
        why_unread=why_unread,
    )
    await asyncio.to_thread(writer.add_document, records.ATTESTATION, lists)
    if (result := attest(lists)).status == "mismatch":
        line.stop_unless_stopped("model_mismatch", result.reason)


def _plain(line: Line, name: str) -> str:
    return line.quote(name.rstrip("/") or name)


def _look_up(answer: bytes, field: str) -> list[Any]:
    """Every value at a dotted path, through any lists on the way."""

    def spread(values: list[Any]) -> list[Any]:
        return [item for value in values for item in (value if isinstance(value, list) else [value])]

    with suppress(ValueError, RecursionError):
        values = spread([json.loads(answer)])
        for key in filter(None, field.split(".")):
            values = spread([value[key] for value in values if isinstance(value, dict) and key in value])
        return values
    return []


async def probe_streaming(line: Line, writer: RunWriter) -> None:
    """With the longest text, as a server that streams by the sentence sends a short one in one piece."""
    case = max(line.resolved.cases, key=lambda case: len(case.text))
    typed = line.resolved.arm.compatibility.probe_body
    changes = line.resolved.filled(typed, line.address.port, "compatibility", "probe_body")
    body = line.client.body_for(case)
    await line.watch.sync({"phase": "probe"})
    if line.is_stopped:
        return
    streamed, buffered = await _try(line, case, body | changes), None
    if streamed.failure and streamed.failure.kind != "timeout" and not line.is_stopped:
        plain = {key: value for key, value in body.items() if key not in _ASKS_TO_STREAM}
        buffered = await _try(line, case, plain | ({"stream": False} if "stream" in body | changes else {}))
    probe = StreamingProbe(case_id=case.id, streamed=streamed, buffered=buffered)
    await asyncio.to_thread(writer.add_document, records.PROBE, probe)


async def _try(line: Line, case: Case, body: dict[str, Any]) -> ProbeAnswer:
    request = line.resolved.arm.request.model_copy(update={"body": body})
    exchange, _ = await line.speak(body, case.text, timeout_s=request.timeout_s)
    judged = await asyncio.to_thread(judge, exchange, request, line.quote, measure)
    if judged.failure:
        await line.look_for_the_server()
    reads = pairwise([(0.0, 0), *exchange.reads])
    arrivals = judged.chunks or [Chunk(t_ms, (end - at) // 2) for (_, at), (t_ms, end) in reads if end > HEADER_BYTES]
    pieces = 1 if judged.framing == "content-length" else len(pieces_of(arrivals))
    return ProbeAnswer(
        http_status=exchange.status,
        failure=judged.failure,
        bytes_received=len(exchange.body),
        pieces=None if judged.failure else pieces,
        is_unreadable=judged.is_unreadable,
    )
