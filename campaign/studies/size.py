"""Launch a server again and again with heavier probes, until its edges are found or the time is up."""

import math
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from campaign.arms.resolve import ResolvedArm
from campaign.assessment.capacity.hearing import follows_the_voice, usual_error_rate
from campaign.assessment.capacity.probes import judge_probes
from campaign.assessment.capacity.search import LaunchPlan, next_launch
from campaign.assessment.caveats import spelled
from campaign.assessment.rules import RULES_VERSION
from campaign.assessment.sections import judge_sections
from campaign.custody.verified import read_verified
from campaign.evidence.sizing import Measurement, SizeBounds, Sizing
from campaign.execution.executor import Executor, Task, run_one
from campaign.quality.transcription.automatic import require_recogniser
from campaign.studies.console import TerminalConsole
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES, REFUSED
from campaign.views.terminal.output import Screen
from campaign.views.text import clock
from monitors.gates import DEFAULT_LIMITS, FREE

_NOTHING_CORRECT = 1


@dataclass
class SizeResult:
    """The last run of a search, which holds all of it, and why the search ended early if it did."""

    folder: Path | None = None
    ending: str | None = None
    status: int = 0  # the exit status


def _made_safe(resolved: ResolvedArm, screen: Screen) -> ResolvedArm:
    """The arm with a gate that stops the run before the host runs out."""
    gates = resolved.arm.gates
    if gates.min_free_percent or (gates.max_server_memory or math.inf) < psutil.virtual_memory().available / 2:
        return resolved
    floor = {FREE.name: DEFAULT_LIMITS[FREE.name]}
    screen.line(f"campaign: no gate would keep this host from running out of memory, so size sets {spelled(floor)}")
    return replace(
        resolved,
        arm=resolved.arm.model_copy(update={"gates": gates.model_copy(update=floor)}),
        overrides=resolved.overrides | {f"gates.{FREE.name}": floor[FREE.name]},
    )


class Sizer:
    """Makes a run for each launch. Each takes over its forerunner's measurements, and that run is then deleted."""

    def __init__(self, resolved: ResolvedArm, bounds: SizeBounds, key: Path | None, screen: Screen) -> None:
        # Under a name of its own, so that the arm's name still stands for its last whole run.
        self._resolved = replace(_made_safe(resolved, screen).prepared(), label=f"{resolved.name}-size")
        self._frozen, self._key = self._resolved.frozen(), key
        self._bounds = bounds.model_copy(update={"can_restart": bool(resolved.arm.server.command)})
        self._screen, self._console = screen, TerminalConsole(screen)
        self._measured: list[Measurement] = []
        self._result = SizeResult()
        self._why_unheard: str | None = None
        self._launches, self._deadline, self._has_capacity = 0, 0.0, False

    def size(self, executor: Executor, *, budget_s: float, transcribe: bool) -> SizeResult:
        """Searches until it is finished, the user interrupts it, or `budget_s` is spent."""
        self._why_unheard = self._why_no_recogniser() if transcribe else "--no-transcribe was given"
        result, arm = self._result, self._frozen.parsed()
        with self._console.in_charge(), self._within(budget_s) as time_is_up:
            while not (result.ending or self._console.interrupts):
                if not (launch := next_launch(judge_probes(self._measured, arm), self._bounds)):
                    break
                result.ending = self._why_it_cannot_go_on()
                if not result.ending:
                    self._launch(executor, launch)
        if self._console.interrupts > time_is_up.is_set():
            result.ending, result.status = "it was interrupted", EXIT_CODES["interrupted"]
        elif self._console.interrupts:
            result.ending = f"its budget of {budget_s:g} s was spent; --budget gives it longer"
            result.status = 0 if self._has_capacity else EXIT_CODES["interrupted"]
        elif not (result.status or self._has_capacity):
            result.status = _NOTHING_CORRECT
        return result

    def _why_it_cannot_go_on(self) -> str | None:
        """Why a server that cannot be started again is sent no more. After a timeout it may still be at work."""
        if self._bounds.can_restart or not self._measured:
            return None
        last = self._measured[-1]
        if last.stop or any(answer.failure and answer.failure.kind == "timeout" for answer in last.answers):
            return f"it stopped at {last.probe.name}, and cannot start the server again without a server.command"
        if self._resolved.arm.server.stop_command:
            return "server.stop_command stopped the server; without it, or with a server.command, the search goes on"
        return None

    def _why_no_recogniser(self) -> str | None:
        try:
            require_recogniser(self._resolved)
        except CampaignError as error:
            self._screen.line(f"campaign: words will be judged by their duration alone: {error}")
            return "no recogniser was at hand"
        return None

    @contextmanager
    def _within(self, budget_s: float) -> Iterator[threading.Event]:
        """Interrupts the block, as one Ctrl-C would, once the time is up. The event says that it did."""
        time_is_up = threading.Event()

        def interrupt() -> None:
            time_is_up.set()
            self._console.why_interrupted = "the --budget was spent"
            self._console.interrupts += 1

        self._deadline, timer = time.monotonic() + budget_s, threading.Timer(budget_s, interrupt)
        timer.start()
        try:
            yield time_is_up
        finally:
            timer.cancel()

    def _launch(self, executor: Executor, launch: LaunchPlan) -> None:
        """Makes one run, and takes over what it measured."""
        result, left_s = self._result, max(0, self._deadline - time.monotonic())
        self._launches += 1
        title = f"{'launch' if self._bounds.can_restart else 'round'} {self._launches}"
        self._screen.line(f"{title}: {launch.aim} ({clock(left_s)} left)", style="bold")
        sizing = Sizing(
            launch=self._launches,
            bounds=self._bounds,
            probes=launch.probes,
            seconds=launch.share * left_s,
            why_unheard=self._why_unheard,
            earlier=self._measured,
        )
        task = Task(title, self._resolved, self._frozen.resolved_tts_configuration_sha256, sizing=sizing)
        status = run_one(executor, task, self._console)
        if status.state != "sealed" or not status.folder:
            result.ending = status.note
            result.status = REFUSED if status.state == "refused" else EXIT_CODES["interrupted"]
            return
        evidence = read_verified(status.folder, signers=None, key=self._key).evidence
        judged = judge_sections(evidence, rules=RULES_VERSION)
        if result.folder:
            shutil.rmtree(result.folder, ignore_errors=True)
        result.folder = status.folder
        if judged.outcome == "interrupted" or len(judged.measurements) == len(self._measured):
            result.ending, result.status = judged.outcome_reason, EXIT_CODES[judged.outcome] or _NOTHING_CORRECT
        if (length := evidence.ending.overlong_characters) and judged.outcome != "interrupted":
            fact = f"a text of {length:,} characters, sent to see who makes the speech, was too much"
            result.ending = f"{fact} ({judged.outcome_reason}); set service.text_characters below that, and size again"
        self._measured = judged.measurements
        assert judged.capacity
        self._has_capacity = judged.capacity.text_characters is not None
        if not follows_the_voice(usual_error_rate(self._measured)):
            self._why_unheard = judged.capacity.why_unheard
        own = [probe for probe in judged.capacity.probes if probe.launch == self._launches]
        if last := next((probe for probe in own if probe.message), own[-1] if own else None):
            self._screen.line(f"{title}: {last.name}: {last.message or 'correct'}")
