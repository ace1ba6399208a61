"""Tells what makes the speech from what only asks a service for it: a client command, a bridge or a proxy.

A cache may answer the cases, so this sends new texts after them. Short ones look for a doubt: a connection, or another
process that runs for each and rests in between, which its exact clock shows however quick it is. Long ones must then
show that the work which grows with the text is done in the processes that we measure.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from statistics import mean, median, pstdev

from campaign.corpora.ssml import characters_inside, envelope_of
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.outside import passes_requests_on
from campaign.supervisor.plan import RunPlan
from campaign.supervisor.proxies import is_proxy, name_of, works_on_a_request
from campaign.supervisor.recording import Recording
from campaign.supervisor.sightings import Answer, Sighting, cpu_times, sight
from campaign.supervisor.trials import stand_in_skips_trials
from monitors.gates import SERVER
from monitors.link import Message, OutsideProcesses
from monitors.probes import process_table
from monitors.probes.nvidia import GpuUnavailable, Nvidia

_LAUNCHED, _SPOKE_NOTHING = "what the arm launched", "it spoke no new text, which would have shown who does the work"
_SHORTEST, _SHORT, _LONG, _LONGEST, _TIMES_LONGER = 16, 64, 256, 1000, 4  # in characters, inside any SSML envelope
_MOST_SHORT, _FOR_A_DOUBT, _REST_EVERY, _MOST_LONG, _NO_CHANCE = 12, 4, 3, 5, 2  # requests
_ENOUGH_S, _CLEARLY_LONGER_S = 2, 0.2
# CPU time for a character. To copy its audio takes up to 0.02 ms, eSpeak NG 0.06 ms, and Piper over 3 ms.
_LEAST_S, _BEYOND_COPYING_S, _ON_A_GPU_S, _BEYOND_ENCODING_S = 1e-5, 3e-5, 1e-4, 2e-3
_MUCH, _TRIFLE, _WORTH_A_DOUBT = 0.25, 0.05, 0.001  # of the processes' own work
_OF_THE_ROOM = 0.75  # under the memory gate, that a longer text may be expected to take
_LEAST_SLEEP_S, _WORKING_CORES = 0.02, 0.1
_BUSY_GPU_PERCENT, _MOST_FOR_THE_GPU = 50, 200  # of the time that requests took; and how many are sent to see
_SETTLE_S, _REST_S, _RESTS, _TIMES_REST = 0.1, 0.2, 5, 3


def makes_the_speech(short: Sequence[Sighting], long: Sequence[Sighting], *, waits_for_its_gpu: bool = False) -> bool:
    """Whether the work that a longer text adds is the watched processes' own. Start-up and fixed waits cancel out."""

    def added(figure: Callable[[Sighting], float]) -> float:
        return median(map(figure, long)) - median(map(figure, short))

    if not (short and long):
        return False
    short_s, characters = [each.work_s for each in short], max(1, added(lambda each: each.characters))
    own_s = mean(each.work_s for each in long) - mean(short_s) - 2 * pstdev(short_s)  # a child's comes in ticks
    least_s, has_a_gpu = _LEAST_S * characters, any(each.holds_a_gpu for each in long)
    if added(lambda each: sum(each.others_s.get(pid, 0) for pid in long[-1].others_s)) > max(least_s, _TRIFLE * own_s):
        return False
    if not any(each.has_connected for each in long):
        others_s = median(sum(each.others_s.values()) for each in long)  # beside which a tick or two is chance
        return has_a_gpu or own_s > max(least_s, _MUCH * others_s)
    if added(lambda each: each.asleep_s) > max(least_s, _MUCH * own_s):
        needed_s = characters * (_ON_A_GPU_S if has_a_gpu else _BEYOND_ENCODING_S)
        return (has_a_gpu and waits_for_its_gpu) or own_s > needed_s
    return has_a_gpu or own_s > characters * _BEYOND_COPYING_S


def _is_clearly_longer(seen: Sighting, short: Sequence[Sighting], length: int) -> bool:
    """Whether a text of this `length` is enough to tell by. A few more words are, where they cost a model's work."""
    if length >= _LONG and _held_s([seen]) > _held_s(short) / len(short) + _CLEARLY_LONGER_S:
        return True
    short_s, characters = [each.work_s for each in short], seen.characters - mean(each.characters for each in short)
    own_s = seen.work_s - mean(short_s) - 2 * pstdev(short_s)
    return own_s > max(_BEYOND_ENCODING_S * characters, _MUCH * mean(short_s))


class EngineCheck:
    """Glances at the cold request, and decides later. Unless the processes are the engine, it is unmeasured."""

    def __init__(self, server: GuardedServer, plan: RunPlan, recording: Recording) -> None:
        self._server, self._workload, self._recording = server, plan.workload, recording
        self._is_named = plan.ready_check.search.is_named and bool(server.found and server.found.may_be_a_proxy)
        self._limit_bytes = plan.limits.get(SERVER.name)
        has_trials = not (recording.runtime.timings_only or stand_in_skips_trials())
        self._judges_memory = self._limit_bytes is not None or has_trials
        text_characters = recording.frozen.parsed().service.text_characters
        text = max((case.text for case in plan.workload.cases), key=len)
        self._envelope = envelope_of(text).characters
        self._longest = min(_LONGEST, text_characters - self._envelope) if text_characters else _LONGEST
        self._long = min(characters_inside(text), self._longest)  # a longer one may breach a gate, or time out
        self._short = min(_SHORT, max(_SHORTEST, self._long // _TIMES_LONGER), self._longest // _TIMES_LONGER)
        self._needed = max(self._long, self._longest) if text_characters else self._long
        self._found, self._place, self._table = server.found, server.place, process_table()
        self._is_watched = server.found.may_be_a_bridge if server.found else server.place == "ours"
        self._glance: Sighting | None = None
        self._workers: Collection[int] | None = None  # that ran in each glance
        self._doubt: str | None = None  # in words, which stand if the run stops before it is settled
        self._has_hung = False
        self._suspects = False  # that the server is elsewhere, whose work would then make the host look busy
        self._cold_bytes = self._peak_bytes = 0  # the server's memory after the cold request, and its peak in the check
        self._overlong: int | None = None  # the length of the longest text sent, if the arm needs none so long

    async def around_the_cold(self, request: Awaitable[object]) -> None:
        """Awaits the cold request, and decides at once if what follows cannot wait."""
        await self._prove_the_name(request)
        if not (self._is_watched or self._suspects or self._server.is_stopped) or not self._judges_memory:
            self._recording.is_engine_unchecked = False
        is_sizing = self._recording.runtime.sizing and (self._judges_memory or self._suspects)
        if is_sizing or (self._found and self._found.is_too_large):
            await self._settle()

    async def after_the_trials(self, *, is_fit: bool) -> None:
        """Decides, unless that is done or not needed. `is_fit` says that the server can take more requests."""
        if (is_fit and self._judges_memory) or self._suspects:
            await self._settle(phase="trial")

    async def _prove_the_name(self, request: Awaitable[object]) -> None:
        """A name that does not hold the port is no proof until a request makes it work."""
        if self._found and self._found.behind is not None:
            self._suspects = not await works_on_a_request(request, self._found.processes.pids, self._found.behind)
            if self._suspects and not self._server.is_stopped:
                self._note_a_doubt(f"no request was seen to make {self._found.processes.words} work")
        else:
            await request

    async def around(self, position: int, request: Callable[..., Awaitable[Answer]]) -> Answer:
        """Makes a timed request. Call `after_a_case` once its CPU time has been read."""
        # The cold request may download a model. The first warm one repeats its text, so a cache may answer that.
        if not (self._is_watched and (position == 0 or (position == 2 and self._suspects))):
            return await request()
        answer, self._glance = await sight(request, self._tree, self._workers, is_timed=True, is_named=self._is_named)
        return answer

    def vouch_for(self, ack: Message | None) -> Message | None:
        """The guard's sample after a case, which is not of the whole server while that may be elsewhere."""
        if ack and not self._cold_bytes:
            self._cold_bytes = ack["server_memory_bytes"] or 0
        return ack | {"is_whole": False} if ack and self._suspects else ack

    async def after_a_case(self, position: int) -> None:
        seen, self._glance = self._glance, None
        if seen and not self._server.is_stopped:
            has_waited = seen.asleep_s > max(_LEAST_SLEEP_S, _MUCH * seen.work_s) and not seen.holds_a_gpu
            busy = [pid for pid, cpu_s in seen.others_s.items() if cpu_s > _WORKING_CORES * seen.asleep_s]
            self._workers = await _those_that_rest(busy, seen) if has_waited else []
            self._suspects = has_waited and bool(seen.service or self._workers)
            self._server.place = "outside" if self._suspects else self._place
            if self._suspects and position:
                self._note_a_doubt(self._in_words([seen]))

    def _note_a_doubt(self, words: str) -> None:
        self._doubt = words
        self._server.guard.note_following(OutsideProcesses(words))

    async def _settle(self, phase: str | None = None) -> None:
        """Decides, once. The trace has its requests under `phase`."""
        found, server, why = self._found, self._server, self._doubt
        if not server.is_stopped and (self._is_watched or self._suspects):
            await server.guard.sync({"phase": phase, "case_id": "engine"} if phase else None)
            if self._is_watched:
                why = await self._why_no_engine()
            else:  # a cache may have answered the cold request
                await self._prove_the_name(self._speak(self._long))
                why = why if self._suspects else None
            if server.is_stopped:
                why, self._recording.overlong_characters = self._doubt, self._overlong
            else:
                self._recording.is_engine_unchecked = False
        if why:
            is_launched = found and not found.may_be_a_proxy and found.behind is None  # so it is still gated
            bridge = found.processes._replace(words=why, is_a_bridge=True) if found and is_launched else None
            server.guard.follow_outside_server(bridge or OutsideProcesses(why))
            self._recording.fingerprinter.forget_the_server()
        elif found and found.is_too_large and not server.is_stopped:
            server.guard.follow_outside_server(found.processes)
        elif self._doubt:
            server.guard.note_following(found.processes if found else OutsideProcesses(_LAUNCHED, [*self._tree()]))
        server.place = "outside" if why and not found else self._place
        self._found, self._doubt, self._is_watched, self._suspects = None, None, False, False

    async def _why_no_engine(self) -> str | None:
        short: list[Sighting] = []
        workers: list[int] | None = None
        for _ in range(_MOST_SHORT):
            if seen := await self._sight(self._short, workers):
                short.append(seen)
                workers = [pid for pid, cpu_s in seen.others_s.items() if cpu_s > _WORTH_A_DOUBT * seen.work_s]
                if len(short) % _REST_EVERY == 1:
                    workers = await _those_that_rest(workers, seen)
            has_connected = any(each.has_connected for each in short)
            is_in_doubt = has_connected or bool(workers)
            if len(short) >= (_FOR_A_DOUBT if is_in_doubt else 2) and (has_connected or _held_s(short) > _ENOUGH_S):
                break
        if not is_in_doubt:
            return None if short else _SPOKE_NOTHING
        warm = short[1:]  # the first may have loaded a model again
        long = await self._sight_longer(warm, workers or ()) if warm else []
        if makes_the_speech(warm, long):
            return None
        if makes_the_speech(warm, long, waits_for_its_gpu=True) and await self._keeps_a_gpu_busy(long[-1].characters):
            return None
        return self._in_words([*long, *short[::-1]])

    async def _keeps_a_gpu_busy(self, characters: int) -> bool:
        """Whether the processes compute on a GPU while they sleep. The driver samples that, so this takes a while."""
        try:
            gpu = await asyncio.to_thread(Nvidia)
        except GpuUnavailable:
            return False
        since_wall_s, began, spoke_s = time.time(), time.monotonic(), list[float]()
        while time.monotonic() - began < _ENOUGH_S and len(spoke_s) < _MOST_FOR_THE_GPU:
            sent = time.monotonic()
            if self._server.is_stopped or not await self._speak(characters, partial(_note_time, spoke_s, sent)):
                return False
        percent = await asyncio.to_thread(gpu.busy_percent, self._tree(), since_wall_s)
        return (percent or 0) > _BUSY_GPU_PERCENT * sum(spoke_s) / (time.monotonic() - began)

    async def _sight_longer(self, short: Sequence[Sighting], others: Collection[int]) -> list[Sighting]:
        """Texts of at least twice the length, as nearer ones would differ only by chance."""
        long, least = list[Sighting](), 2 * max(each.characters for each in short)
        length, longest = max(self._long, least), max(self._longest, least)
        while len(long) < _MOST_LONG and _held_s(long) < _ENOUGH_S and length >= least:
            if length > max(self._needed, self._overlong or 0) and not self._server.is_stopped:
                self._overlong = length
            if not (seen := await self._sight(length, others)):
                length = longest = length // 2  # it may refuse so long a text
                continue
            longest = self._within_the_gate(length, longest) if length >= _LONG else longest
            if length < longest and len(long) < _NO_CHANCE and not _is_clearly_longer(seen, short, length):
                long, length = [], min(_LONG, longest) if length < _LONG else longest  # more than its cases call for
            else:
                long.append(seen)
        return long

    def _within_the_gate(self, length: int, longest: int) -> int:
        """The longest text that should fit, if all the memory taken since the cold request was for one of `length`."""
        if not self._limit_bytes or (taken := self._peak_bytes - self._cold_bytes) <= 0:
            return longest
        fits = int(length * _OF_THE_ROOM * (self._limit_bytes - self._cold_bytes) / taken)
        return min(longest, max(length, fits))

    def _in_words(self, seen: Sequence[Sighting]) -> str:
        if found := self._found:
            of_a_container = f"{found.processes.words} passes requests on to another server"
            return passes_requests_on(self._server.address.port) if found.may_be_a_proxy else of_a_container
        service, others_s = next((each.service for each in seen if each.service), "a service"), seen[0].others_s
        words = f"the command hands its work to {service}"
        if not others_s or service == "another host":
            return words
        busiest = max(others_s, key=lambda pid: others_s[pid])
        return f"{words}, probably {name_of(busiest)} with pid {busiest}"

    async def _sight(self, characters: int, others: Collection[int] | None) -> Sighting | None:
        """Watches a new text being spoken. None if it was not."""
        if self._server.is_stopped or self._has_hung:
            return None
        request = partial(self._speak, characters)
        spoken, seen = await sight(request, self._tree, others, is_timed=False, is_named=self._is_named)
        return seen._replace(characters=spoken) if spoken else None

    async def _speak(self, characters: int, on_end: Callable[[], None] = lambda: None) -> int:
        """Returns the length of the text, or 0 if it was refused."""
        case = self._workload.fresh.of_length(max(1, characters) + self._envelope)
        body, timeout_s = self._workload.bodies.for_case(case), self._workload.timeout_s
        exchange, ack = await self._server.speak(body, case.text, timeout_s=timeout_s, on_end=on_end)
        self._peak_bytes = (ack and ack["peak_bytes"]) or 0
        if exchange.failure:
            await self._server.stop_if_gone()
        self._has_hung = bool(exchange.failure and exchange.failure.kind == "timeout")
        return 0 if exchange.failure or exchange.was_refused else characters_inside(case.text)

    def _tree(self) -> set[int]:
        if not self._found:
            return self._table.descendants([self._server.guard.guard_pid], ())
        pids = [pid for pid in self._found.processes.pids if self._table.started(pid) is not None]
        return {*pids, *self._table.descendants(pids, {os.getpid()}, is_ours=False)}


def _note_time(times_s: list[float], since: float) -> None:
    times_s.append(time.monotonic() - since)


def _held_s(seen: Sequence[Sighting]) -> float:
    """How long these requests took, without their waits for a core."""
    return sum(each.work_s + each.asleep_s for each in seen)


async def _those_that_rest(pids: Collection[int], seen: Sighting) -> list[int]:
    """Those that now work far less than in that request. A neighbour may work in bursts, so one pause is not enough."""
    cores = {pid: seen.others_s[pid] / seen.wall_s for pid in pids if not is_proxy(pid)}
    await asyncio.sleep(_SETTLE_S if cores else 0)  # a pool of threads spins for a moment after its work
    before, began = cpu_times(cores), time.monotonic()
    while cores and time.monotonic() - began < _RESTS * _REST_S:
        await asyncio.sleep(_REST_S)
        rested_s = time.monotonic() - began
        at_rest = {pid: (cpu_s - before.get(pid, 0)) / rested_s for pid, cpu_s in cpu_times(cores).items()}
        cores = {pid: cores[pid] for pid, resting in at_rest.items() if _TIMES_REST * resting < cores[pid]}
    return list(cores)
