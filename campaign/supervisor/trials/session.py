"""What a trial is given: a way to send requests that leaves their evidence, and the evidence so far."""

import asyncio
import hashlib
import itertools
import os
import resource
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

import psutil

from campaign.arms.frozen import FrozenArm
from campaign.arms.layers import overlaid
from campaign.assessment.trials.cache import spoken_cases
from campaign.assessment.trials.memory_growth import LONG_TEXT
from campaign.assessment.trials.tried import Tried, is_fault
from campaign.corpora.corpus import Case
from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.cpu import CpuUse
from campaign.evidence.reader import read_document, read_rows
from campaign.evidence.trials import AnyTrialRow, Holdings, Role, TrialRequest
from campaign.evidence.writer import RunWriter
from campaign.speech.audio import Decoded, decode, measure
from campaign.speech.engine import Body
from campaign.speech.exchange import Exchange
from campaign.speech.figures import figures_of
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.plan import Workload
from monitors.link import Message
from monitors.probes.cgroup import Cgroups

_USUAL_CASES = 10
_PATIENCE = 3  # times the usual time, for a trial that would otherwise end undecided or wrong
_SHORTEST_TEXT, _LONGEST_SHORT_TEXT = 24, 64
_WEIGHED = ("plain", "same_text")  # the roles that are sent for what the server then holds, and not for their audio


class TrialOver(Exception):
    """The run was stopped, or a request failed that had to succeed. The rules say what that means."""


class TrialAnswer(NamedTuple):
    case: Case
    row: TrialRequest
    wav: bytes | None  # canonical; None for a failure, a weighed request, or codec tokens with no decoder


class TrialSession:
    """The trials of one run. `begin` names the one that the rows are for."""

    def __init__(self, server: GuardedServer, workload: Workload, writer: RunWriter) -> None:
        """Reads the arm and the cases back from the run's folder, so call it on a thread."""
        self.server, self.workload, self.fresh, self._writer = server, workload, workload.fresh, writer
        folder, self._rows = LiveFolder(writer.folder), list[AnyTrialRow]()
        arm = read_document(folder, records.ARM, FrozenArm).parsed()
        cases = list(read_rows(folder, records.CASES, records.CaseRow, {}))
        self.tried, self.service = Tried(arm, workload.cases, cases, self._rows), arm.service
        self.name, self._began_s = "", time.monotonic()
        self._cpu = server.cpu_meter()
        self._kept = {row.canonical_audio.sha256 for row in cases if row.canonical_audio}
        usual_length = median(len(case.text) for case in workload.cases)
        usual = [case for case in workload.cases if len(case.text) <= LONG_TEXT * usual_length]
        self.usual_cases = min(len(usual), _USUAL_CASES)
        self._usual: Iterator[Case] = itertools.cycle(usual[:_USUAL_CASES])
        self.latest_usual = deque[Case](maxlen=self.usual_cases)
        self.short_length = round(min(max(usual_length, _SHORTEST_TEXT), _LONGEST_SHORT_TEXT))

    async def begin(self, name: str) -> None:
        self.name, self._began_s = name, time.monotonic()
        self._writer.log.info("trial", name=name)
        await self._cpu.lap(await self.server.guard.sync({"phase": "trial", "case_id": name}))

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began_s

    def has_time(self, *, patiently: bool = False) -> bool:
        """Whether a trial may go on while its answer is unclear: for a minute, or half the time of the cases."""
        usual_s = max(60, sum(row.total_s or 0 for row in self.tried.warm) / 2)
        return self.elapsed_s < usual_s * (_PATIENCE if patiently else 1)

    def expected_s(self, characters: int) -> float:
        """How long a text of this length should take, at the speed of the longest that the model has spoken."""
        timed: list[records.CaseRow | TrialRequest] = [*spoken_cases(self.tried), *self.tried.answers("plain")]
        longest = max(timed, key=lambda row: row.text_characters or 0)
        return (longest.total_s or 0) * characters / (longest.text_characters or 1)

    def add(self, row: AnyTrialRow) -> None:
        self._rows.append(row)
        self._writer.add_row(records.TRIALS, row)

    def usual_case(self) -> Case:
        """A new text like one of the first cases, each in turn."""
        self.latest_usual.append(self.fresh.like(next(self._usual)))
        return self.latest_usual[-1]

    async def lap(self) -> CpuUse | None:
        """Who used the processor since the last request, or the last call."""
        return await self._cpu.lap(await self.server.guard.sync())

    async def send(
        self, case: Case, role: Role, changes: Body | None = None, timeout_s: float = 0, **facts: Any
    ) -> TrialAnswer:
        """Sends one request alone, with `changes` to its case's fields. `facts` go in its row. Raises TrialOver."""
        self.end_if_stopped()
        body = overlaid(self.workload.bodies.for_case(case), changes or {})
        exchange, ack = await self.server.speak(body, case.text, timeout_s=timeout_s or self.workload.timeout_s)
        if role in _WEIGHED:
            facts["holdings"] = await asyncio.to_thread(read_holdings, self.server, ack)
        answer = await self.record(case, exchange, body, role, cpu=await self._cpu.lap_with_speed(ack), **facts)
        await self.end_if_failed(answer)
        return answer

    async def record(self, case: Case, exchange: Exchange, body: Body, role: Role, **facts: Any) -> TrialAnswer:
        """Judges an answer and writes its row. No request that is being timed may be in flight."""
        judged = await asyncio.to_thread(self.server.judge, exchange, body, measure if role in _WEIGHED else decode)
        figures = figures_of(exchange, judged, waited_ms=facts.get("waited_ms", 0))
        row = TrialRequest(
            **facts | figures,
            trial=self.name,
            role=role,
            case_id=case.id,
            text_characters=len(case.text),
            failure=judged.failure,
            client_delay_ms=exchange.client_delay_ms,
            http_status=exchange.status,
            container=_container_sent(exchange, judged.container),
            declared_rate=figures["sample_rate"] if figures.get("sample_rate_source") == "declared" else None,
            audio_sha256=None if judged.failure else hashlib.sha256(judged.source).hexdigest(),
        )
        self.add(row)
        audio = None if judged.failure else judged.audio
        return TrialAnswer(case, row, audio.canonical_wav if isinstance(audio, Decoded) else None)

    async def end_if_failed(self, *answers: TrialAnswer) -> None:
        """Raises TrialOver for a fault or a stop, once it is known whether the server died."""
        if any(answer.row.failure for answer in answers):
            await self.server.stop_if_gone()
        self.end_if_stopped()
        if any(is_fault(answer.row) for answer in answers):
            raise TrialOver

    def end_if_stopped(self) -> None:
        if self.server.is_stopped:
            raise TrialOver

    async def keep(self, answer: TrialAnswer) -> None:
        """Keeps the audio, for its words to be checked, unless the run already has that very audio."""
        if answer.wav and (sha256 := hashlib.sha256(answer.wav).hexdigest()) not in self._kept:
            self._kept.add(sha256)
            await asyncio.to_thread(
                self._writer.add_sample, self.name, answer.case, answer.wav, answer.row.audio_s or 0
            )


def _container_sent(exchange: Exchange, container: str | None) -> str | None:
    """What the server sent, where we keep it as something else."""
    if exchange.codes:
        return None
    return "pcm" if container == "wav" and exchange.channels > 1 and b"RIFF" not in exchange.body[:4] else container


def read_holdings(server: GuardedServer, ack: Message | None) -> Holdings | None:
    """What the server holds, from the guard's answer and its processes. None for a server that is out of sight."""
    if not (ack and ack["server_memory_bytes"]):
        return None
    counts, limits = [], []
    for pid in ack["server_pids"]:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            counts.append(process.num_fds())
            # A Mac does not tell another process's limit. The server inherited ours.
            limits.append(getattr(process, "rlimit", resource.getrlimit)(resource.RLIMIT_NOFILE)[0])
    return Holdings(
        memory_bytes=ack["server_memory_bytes"],
        cgroup_room_bytes=_room_in_its_cgroup(min(ack["server_pids"])) if ack["server_pids"] else None,
        open_files=sum(counts) if counts else None,
        open_files_limit=min((limit for limit in limits if limit > 0), default=None),
        **{figure: ack[figure] for figure in ("gpu_memory_bytes", "free_percentage", "pool_bytes")},
    )


def _room_in_its_cgroup(pid: int) -> int | None:
    """What is left under the memory limit of the server's container or unit. The guard watches only our own."""
    with suppress(OSError, ValueError):
        theirs, ours = (Cgroups("", host_bytes=2**62, pid=each) for each in (pid, os.getpid()))
        if theirs.tightest != ours.tightest:
            return min((room for room, _ in theirs.pools()), default=None)
    return None
