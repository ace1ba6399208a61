"""Requests that are not cases: setup, the loaded model, the allocator's peak and the streaming probe."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

from campaign.assessment.compatibility import attest
from campaign.evidence import records
from campaign.evidence.probes import ModelLists, ProbeAnswer, StreamingProbe
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import measure
from campaign.speech.clock import Chunk, pieces_of
from campaign.speech.engine import Body
from campaign.speech.exchange import Exchange
from campaign.speech.judge import HEADER_BYTES
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.plan import ModelCheck, SetupRequest, Workload
from campaign.supervisor.readiness import LoadingWait

_ALLOCATOR_PATIENCE_S = 5.0
_MOST_NAMES = 1000
_ASKS_TO_STREAM = ("stream", "stream_format")


class LoadedModels(NamedTuple):
    names: list[str] | None  # None if the request failed
    why_none: str | None


async def send_setup(
    server: GuardedServer, requests: Sequence[SetupRequest], loading: LoadingWait, writer: RunWriter
) -> None:
    """Sends the arm's setup requests, in order. A failure stops the run."""
    for request in requests:
        await server.guard.sync({"phase": "setup"})
        deadline = time.monotonic() + request.timeout_s
        _, fault = await server.ask(request.path, request.body, timeout_s=request.timeout_s)
        while fault and fault.startswith("gave HTTP 503") and (left_s := await loading.time_for_another_try(deadline)):
            _, fault = await server.ask(request.path, request.body, timeout_s=left_s)
        writer.log.info("setup_request", path=request.public_path, fault=fault)
        if fault:
            await server.wait_for_a_stop()
            await server.guard.sync()
            server.stop_unless_stopped("setup_failed", f"the setup request to {request.path} {fault}")
            return


async def allocator_peak(server: GuardedServer, path: str | None) -> int | None:
    """The peak in bytes that the server reports at `path`, if there is such a path and it gives one."""
    if path:
        answer, _ = await server.ask(path, timeout_s=_ALLOCATOR_PATIENCE_S)
        for peak in _values_at(answer, "peak_bytes"):
            if type(peak) in (int, float) and 0 <= peak < 2**63:
                return int(peak)
    return None


async def loaded_models(server: GuardedServer, check: ModelCheck) -> LoadedModels:
    """Asks which models are loaded."""
    answer, fault = await server.ask(check.path, timeout_s=check.timeout_s)
    if fault:
        return LoadedModels(None, fault)
    values = _values_at(answer, check.field)[:_MOST_NAMES]
    names = [_public_name(server, value) for value in values if isinstance(value, str)]
    return LoadedModels(names, None if names else f"names no model under {check.field}")


async def attest_model(
    server: GuardedServer, check: ModelCheck, before_cold: LoadedModels | None, writer: RunWriter
) -> None:
    """Asks again after the cold request, and writes both lists. Another model than the arm's stops the run."""
    if server.is_stopped:
        return
    after_cold = await loaded_models(server, check)
    lists = ModelLists(
        path=check.public_path,
        expected=_public_name(server, check.expected),
        is_echo=bool(re.search(rf"[/=]{re.escape(check.expected)}($|[/?&])", unquote(check.path))),
        before_cold=before_cold.names if before_cold else None,
        after_cold=after_cold.names,
        why_unread=after_cold.why_none,
    )
    await asyncio.to_thread(writer.add_document, records.ATTESTATION, lists)
    if (result := attest(lists)).status == "mismatch":
        server.stop_unless_stopped("model_mismatch", result.reason)


def _public_name(server: GuardedServer, model: str) -> str:
    return server.quote(model.rstrip("/") or model)


def _values_at(answer: bytes, field: str) -> list[Any]:
    """Every value at a dotted path, through any lists on the way."""

    def spread(values: list[Any]) -> list[Any]:
        return [item for value in values for item in (value if isinstance(value, list) else [value])]

    with suppress(ValueError, RecursionError):
        values = spread([json.loads(answer)])
        for key in filter(None, field.split(".")):
            values = spread([value[key] for value in values if isinstance(value, dict) and key in value])
        return values
    return []


async def probe_streaming(server: GuardedServer, changes: Body, workload: Workload, writer: RunWriter) -> None:
    """Sends one request with `changes` that ask for a stream. If it fails, a buffered one shows whether that is why."""
    if server.is_stopped:
        return
    # The longest, as a server that streams by the sentence sends a short text in one piece.
    case = max(workload.cases, key=lambda case: len(case.text))
    body = workload.bodies.for_case(case)
    await server.guard.sync({"phase": "probe"})
    if server.is_stopped:
        return
    streamed, buffered = await _probe_once(server, body | changes, case.text, workload.timeout_s), None
    if streamed.failure and streamed.failure.kind != "timeout" and not server.is_stopped:
        plain = {key: value for key, value in body.items() if key not in _ASKS_TO_STREAM}
        if "stream" in body | changes:
            plain["stream"] = False
        buffered = await _probe_once(server, plain, case.text, workload.timeout_s)
    probe = StreamingProbe(case_id=case.id, streamed=streamed, buffered=buffered)
    await asyncio.to_thread(writer.add_document, records.PROBE, probe)


async def _probe_once(server: GuardedServer, body: Body, text: str, timeout_s: float) -> ProbeAnswer:
    exchange, _ = await server.speak(body, text, timeout_s=timeout_s)
    judged = await asyncio.to_thread(server.judge, exchange, body, measure)
    if judged.failure:
        await server.stop_if_gone()
    chunks = judged.chunks or _reads_as_chunks(exchange)
    pieces = 1 if judged.framing == "content-length" else len(pieces_of(chunks))
    return ProbeAnswer(
        http_status=exchange.status,
        failure=judged.failure,
        bytes_received=len(exchange.body),
        pieces=None if judged.failure else pieces,
        is_unreadable=judged.is_unreadable,
    )


def _reads_as_chunks(exchange: Exchange) -> list[Chunk]:
    """For compressed audio: the reads that go beyond a header, as if they held 16-bit samples."""
    reads = pairwise([(0.0, 0), *exchange.reads])
    return [Chunk(t_ms, (end - start) // 2) for (_, start), (t_ms, end) in reads if end > HEADER_BYTES]
