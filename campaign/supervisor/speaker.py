"""The cold request and the warm cases: send each, decide whose fault a failure is, and keep the evidence."""

import asyncio
import os
from contextlib import suppress
from typing import Any

import httpx

from campaign.arms.corpus import Case
from campaign.arms.resolve import ResolvedArm
from campaign.evidence.records import CANONICAL_SUFFIX, NOT_AUDIO_SUFFIX, CaseRow, request_id
from campaign.evidence.writer import RunWriter
from campaign.speech.checks import check_audio
from campaign.speech.clock import play
from campaign.speech.exchange import Exchange, post
from campaign.speech.failure import Failure
from campaign.speech.judge import Judgement, judge
from campaign.supervisor.address import Address
from campaign.supervisor.readiness import unless_stopped
from campaign.support.privacy import anonymous_text
from monitors.owner import Stop, Watch
from monitors.server_log import Masker

_QUOTE_CHARACTERS = 300
_NEWS_PATIENCE_S = 0.2  # a dying server's sockets close before it can be reaped
_EXIT_PATIENCE_S = 2.0
_SERVERS_OWN = ("server_exit", "server_lost")
_SPOILS_THE_CLOCK = ("supervisor_paused", "slept")


class Speaker:
    def __init__(
        self, resolved: ResolvedArm, address: Address, client: httpx.AsyncClient, watch: Watch, writer: RunWriter
    ) -> None:
        self._request, self._cases = resolved.arm.request, resolved.cases
        self._address, self._client, self._watch, self._writer = address, client, watch, writer
        self._stops = watch.stops
        self._resolved = resolved
        self._masker = Masker(resolved.secrets())
        self.last_request_sent: str | None = None

    async def speak_all(self, *, memory_is_the_servers: bool) -> None:
        for position, case in enumerate([self._cases[0], *self._cases]):
            mark = {"phase": "warm" if position else "cold", "request_id": request_id(position), "case_id": case.id}
            await self._watch.sync(mark)
            if not self._stops.any.is_set():
                self._writer.log.info("request_sent", **mark)
                await asyncio.to_thread(self._writer.sync_events)
            if self._stops.any.is_set():  # that very write may have failed
                return
            self.last_request_sent = mark["request_id"]
            exchange, finished = await self._send(case, cold=not position)
            ack = await self._watch.sync({"phase": mark["phase"]}, exact=True)
            await self._blame(exchange, finished=finished)
            memory = ack["server_memory_bytes"] if ack and memory_is_the_servers else None
            facts = mark | {"text_characters": len(case.text), "server_memory_bytes": memory}
            failure = await asyncio.to_thread(self._keep, exchange, case, facts)
            if failure and not self._stops.any.is_set():
                await self._look_for_the_server()
                if not position and not self._stops.any.is_set():
                    self._stops.add("cold_failed", f"the cold request failed: {failure.message}")

    async def _send(self, case: Case, *, cold: bool) -> tuple[Exchange, bool]:
        request, exchange = self._request, Exchange()
        sending = post(
            self._client,
            request.route,
            self._resolved.body_for(case, self._address.port) | {request.text_key: case.text},
            exchange,
            timeout_s=request.cold_timeout_s if cold else request.timeout_s,
            limit_bytes=request.max_response_size,
        )
        return exchange, await unless_stopped(sending, self._stops)

    async def _blame(self, exchange: Exchange, *, finished: bool) -> None:
        """The guard has answered since the request ended, so a kill of ours is already among the stops."""
        if exchange.failure and exchange.failure.kind == "transport_error":
            await self._wait_for_a_stop(_NEWS_PATIENCE_S)
        if not self._stops.all:
            return
        first = self._stops.all[0]
        whole = finished and not exchange.failure
        if spoiler := next((stop for stop in self._stops.all if stop.cause in _SPOILS_THE_CLOCK), None):
            exchange.failure = _aborted(spoiler)
        elif first.cause in _SERVERS_OWN:
            if not finished or (whole and exchange.framing == "close"):
                exchange.failure = Failure(kind="transport_error", message=f"{first.message} during the request")
        elif not whole or exchange.framing == "close" or _is_error(exchange):
            exchange.failure = _aborted(first)

    async def _look_for_the_server(self) -> None:
        """Behind a wrapper, or outside our tree, a closed port is the only sign of its death."""
        if await self._address.is_open() is False:
            await self._wait_for_a_stop(_EXIT_PATIENCE_S)
            if not self._stops.any.is_set():
                self._stops.add("server_lost", f"the server stopped listening on port {self._address.port}")

    async def _wait_for_a_stop(self, patience_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stops.any.wait(), patience_s)

    def _keep(self, exchange: Exchange, case: Case, facts: dict[str, Any]) -> Failure | None:
        """Decodes and writes, on a thread so that the heartbeat goes on. No request is in flight meanwhile."""
        judgement = judge(exchange, self._request, self._quote)
        name, save, body = facts["request_id"], self._writer.save_audio, bytes(exchange.body)
        source = self._masker.mask(body) if judgement.failure else body
        row = CaseRow(
            **facts,
            **_figures(exchange, judgement),
            failure=judgement.failure,
            audio_checks=check_audio(audio.levels, audio.samples / audio.sample_rate, case)
            if (audio := judgement.audio)
            else None,
            http_status=exchange.status,
            framing=exchange.framing,
            source_audio=save(f"{name}.source.{judgement.container or NOT_AUDIO_SUFFIX}", source) if source else None,
            canonical_audio=save(f"{name}.{CANONICAL_SUFFIX}", judgement.audio.canonical_wav)
            if judgement.audio
            else None,
        )
        chunks = [chunk._asdict() for chunk in judgement.chunks] if judgement.chunks else None
        self._writer.add_case(row.model_dump(mode="json") | {"chunks": chunks})
        return judgement.failure

    def _quote(self, words: bytes | str) -> str:
        text = self._masker.mask(os.fsencode(words))[: 16 * _QUOTE_CHARACTERS].decode(errors="replace")
        text = " ".join(anonymous_text(text).split())
        return text if len(text) <= _QUOTE_CHARACTERS else text[:_QUOTE_CHARACTERS] + "..."


def _aborted(stop: Stop) -> Failure:
    return Failure(kind="aborted", message=f"in flight when the run was stopped: {stop.message}")


def _is_error(exchange: Exchange) -> bool:
    """A server that is shutting down, or a proxy before one that we killed, answers with an error of our making."""
    return not exchange.body or not 200 <= (exchange.status or 0) < 300


def _figures(exchange: Exchange, judgement: Judgement) -> dict[str, Any]:
    figures: dict[str, Any] = {"total_s": None if exchange.failure else exchange.total_s}
    if audio := judgement.audio:
        audio_s = audio.samples / audio.sample_rate
        figures |= {"sample_rate": audio.sample_rate, "audio_s": audio_s, "rtf": figures["total_s"] / audio_s}
        if judgement.chunks:
            figures |= play(judgement.chunks, audio.sample_rate, audio.onset_sample)._asdict()
    return figures
