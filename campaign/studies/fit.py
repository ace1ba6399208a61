"""Walk an arm's [remedy] values, a whole campaign for each, until one fits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from campaign.arms.frozen import FrozenArm
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.assessment.remedy import look_up, why_no_field_can_help
from campaign.comparison.cut_short import CutCase, SpokenRun, cut_short, spoken_in
from campaign.custody.history import History
from campaign.custody.verified import read_verified
from campaign.execution.executor import NEVER_LAUNCHED, Executor, RunStatus, Task, run_one
from campaign.studies.console import TerminalConsole
from campaign.studies.remedy import RemedyStep, changes_for, why_no_remedy, write_arm
from campaign.studies.setting_text import name_with, shown
from campaign.supervisor.arm_origins import find_source, origin_of
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES, REFUSED
from campaign.views.terminal.output import Screen
from monitors.gates import GATES

STOPPED = "incomplete-resource"
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


class EarlierStop(NamedTuple):
    """A resource stop of the same configuration, files and packages, in an earlier run."""

    run_id: str
    why_no_remedy: str | None


@dataclass(frozen=True)
class FitAttempt:
    """One sealed run of the walk."""

    value: Any
    folder: Path
    assessment: dict[str, Any]
    cut: list[CutCase]
    doubted: list[CutCase]
    is_transcribed: bool
    is_confirmation: bool
    note: str | None
    earlier_stop: EarlierStop | None

    @property
    def outcome(self) -> str:
        return str(self.assessment["outcome"])

    @property
    def fits(self) -> bool:
        return self.outcome == "complete" and not (self.cut or self.earlier_stop)


@dataclass
class FitResult:
    """The attempts of a walk, and why it ended. `status` is the exit status: 0 if a value fits."""

    field: str
    source: FrozenArm
    attempts: list[FitAttempt]
    status: int = EXIT_CODES[STOPPED]
    ending: str = "the values of [remedy] ran out"
    change: RemedyStep | None = None  # what fitted, unless the arm did as it was
    parent_run: str | None = None

    @property
    def last_value_attempts(self) -> list[FitAttempt]:
        first = max((n for n, attempt in enumerate(self.attempts) if not attempt.is_confirmation), default=0)
        return self.attempts[first:]

    def end(self, status: int, ending: str) -> Literal[True]:
        self.status, self.ending = status, ending
        return True


class Fitter:
    """Runs an arm, and then the arm with each later value of its [remedy], until one fits."""

    def __init__(self, resolved: ResolvedArm, runs_dir: Path, key: Path | None, screen: Screen) -> None:
        self._runs_dir, self._key, self._screen = runs_dir, key, screen
        self._console = TerminalConsole(screen)
        origin = origin_of(resolved)
        # All are read now, so that a bad value is refused at once and an edit in the meantime changes nothing.
        self._steps = [
            (step, resolve_arm(str(origin.path), resolved.variables, step.applied_to(origin.overrides, "-")))
            for step in changes_for(resolved)
        ]
        assert resolved.arm.remedy is not None
        self._first = resolved.prepared()
        self._result = FitResult(resolved.arm.remedy.field, self._first.frozen(), [])
        self._spoken = self._parent_run()

    def fit(self, executor: Executor, confirmations: int) -> FitResult:
        with self._console.in_charge():
            for arm in self._arms():
                if self._ends_the_walk(executor, arm, confirmations):
                    break
        return self._result

    def _arms(self) -> Iterator[ResolvedArm]:
        """The arm as it stands, and then each changed one, with the latest run as its parent."""
        first, result = self._first, self._result
        yield first
        for step, changed in self._steps:
            parent_run = result.attempts[-1].folder.name
            result.change, result.parent_run = step, parent_run
            yield replace(
                changed,
                arm=changed.arm.model_copy(update={"parent_run": parent_run}),
                overrides=step.applied_to(first.overrides, parent_run),  # as typed
                assets=first.assets,
                label=name_with(first.name, step.keys[-1], step.after),
            )

    def _parent_run(self) -> list[SpokenRun]:
        """The run that `remedy` wrote this arm from, if it is at hand, to hold the first attempt against."""
        if parent := self._first.arm.parent_run:
            with suppress(CampaignError):
                evidence = read_verified(self._runs_dir / Path(parent).name, signers=None, key=self._key).evidence
                if evidence.corpus == self._first.cases:
                    return [spoken_in(evidence, look_up(evidence.arm.parsed().request.body, self._result.field))]
        return []

    def _ends_the_walk(self, executor: Executor, arm: ResolvedArm, confirmations: int) -> bool:
        """Try one value, and confirm it if it fits. False if the next value should be tried."""
        result = self._result
        for repeat in range(1 + confirmations):
            status = self._run(executor, arm, is_confirmation=repeat > 0)
            if status.state == "refused":
                return result.end(REFUSED, status.note or "it was refused")
            if status.state != "sealed" or result.attempts[-1].outcome == "interrupted":
                return result.end(EXIT_CODES["interrupted"], "it was interrupted")
            attempt = result.attempts[-1]
            if attempt.outcome not in ("complete", STOPPED):
                ending = f"the last run was {attempt.outcome}, and [remedy] is only for resource stops"
                return result.end(EXIT_CODES[attempt.outcome], ending)
            if attempt.outcome == STOPPED and (reason := why_no_remedy(attempt.assessment)):
                return result.end(EXIT_CODES[STOPPED], reason)
            if (stop := attempt.earlier_stop) and stop.why_no_remedy:
                return result.end(EXIT_CODES[STOPPED], f"in {stop.run_id}, {stop.why_no_remedy}")
            if not attempt.fits:
                return False
        return result.end(0, "")

    def _run(self, executor: Executor, arm: ResolvedArm, *, is_confirmation: bool) -> RunStatus:
        """Make one run, and add it to the attempts if it was sealed."""
        if self._console.interrupts:
            return NEVER_LAUNCHED
        field, attempts = self._result.field, self._result.attempts
        title, value = f"attempt {len(attempts) + 1}", look_up(arm.arm.request.body, field)
        again = ", again to confirm" if is_confirmation else ""
        self._screen.line(f"{title}: {field} = {shown(value)}{again}", style="bold")
        status = run_one(executor, Task(title, arm, arm.frozen().resolved_tts_configuration_sha256), self._console)
        if status.state != "sealed" or not status.folder:
            return status
        run = read_verified(status.folder, signers=None, key=self._key)
        spoken = spoken_in(run.evidence, value)
        is_lowered = _is_past_the_first(value, arm) or any(earlier.value != value for earlier in self._spoken)
        shortfall = cut_short(field, spoken, self._spoken, is_lowered=is_lowered)
        self._spoken.append(spoken)
        attempt = FitAttempt(
            value,
            self._runs_dir / status.folder.name,
            run.assessment,
            cut=shortfall.cut,
            doubted=shortfall.doubted,
            is_transcribed=bool(spoken.lost_words),
            is_confirmation=is_confirmation,
            note=status.note,
            earlier_stop=_earlier_stop(run.assessment),
        )
        attempts.append(attempt)
        self._screen.line(f"{title}: {what_happened(attempt)}", style="bold")
        return status


def _earlier_stop(assessment: dict[str, Any]) -> EarlierStop | None:
    """The newest stop that makes a complete run a lucky one. One that other programs caused says nothing."""
    if assessment["outcome"] != "complete":
        return None
    history = History()
    this_run = history.of_run(assessment["run_id"])
    for earlier in reversed(assessment["earlier_attempts"] or ()):
        if earlier["outcome"] != STOPPED or earlier.get("differences"):
            continue
        if not (stop := history.of_run(earlier["run_id"])):
            return EarlierStop(earlier["run_id"], None)
        if stop.breach_caused_by != "others" and not (this_run and this_run.is_of_another_host(stop)):
            return EarlierStop(stop.run_id, why_no_field_can_help(stop.breach_caused_by, stop.breach_phase))
    return None


def _is_past_the_first(value: Any, arm: ResolvedArm) -> bool:
    """Whether a value comes after the first of [remedy], which need not list it."""
    assert arm.arm.remedy is not None
    first, *later = arm.arm.remedy.values
    return value in later or (all(type(number) in (int, float) for number in (value, first)) and value < first)


def what_happened(attempt: FitAttempt) -> str:
    if attempt.outcome != "complete":
        return f"{attempt.outcome}: {attempt.assessment['outcome_reason']}"
    if attempt.cut:
        return f"complete, but {len(attempt.cut)} case(s) were cut short"
    if attempt.earlier_stop:
        return f"complete, but the same configuration was stopped in {attempt.earlier_stop.run_id}"
    return "complete"


def summary(result: FitResult) -> str:
    """One sentence on what was seen. It claims no cause."""
    if result.status:
        seen = f" in {_counted(len(result.attempts), 'run')} ({_tally(result.attempts)})" if result.attempts else ""
        return f"no fit was found{seen}: {result.ending}"
    last = result.last_value_attempts
    earlier = result.attempts[: -len(last)]
    times = {1: "once", 2: "twice"}.get(len(last)) or _counted(len(last), "time")
    history = f"after {_tally(earlier)}" if earlier else "as the arm stands"
    return f"{result.field} = {shown(last[0].value)} completed {times}, {history}"


def _tally(attempts: list[FitAttempt]) -> str:
    """Like "two stops and one run that cut speech short"."""

    def kind(attempt: FitAttempt) -> tuple[str, str]:
        if attempt.earlier_stop and not attempt.cut:
            return "run", " of a configuration that was stopped before"
        if attempt.outcome == "complete":
            return "run", " that cut speech short" if attempt.cut else " that completed"
        return ("stop", "") if attempt.outcome == STOPPED else ("run", f" that ended {attempt.outcome}")

    counts = Counter(map(kind, attempts))
    return " and ".join(_counted(count, noun) + clause for (noun, clause), count in counts.items())


def _counted(count: int, noun: str) -> str:
    return f"{_NUMBERS[count] if count < len(_NUMBERS) else count} {noun}{'' if count == 1 else 's'}"


def headroom(attempts: list[FitAttempt]) -> list[dict[str, Any]]:
    """For each gate that is on, the least room that any of these runs left. Null where it could not apply."""
    by_gate = zip(*(attempt.assessment["resource_gate"]["gates"] for attempt in attempts), strict=True)
    return [_least_room(results) for results in by_gate if results[0]["limit"] is not None]


def _least_room(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The headroom under one gate, from that gate's result in each run."""
    gate, limit = GATES[results[0]["name"]], results[0]["limit"]
    unknown = {"gate": gate.name, "limit": limit, "observed": None, "headroom": None, "reason": None}
    for result in results:
        if result["status"] != "pass":
            return unknown | {"reason": result["reason"] or result["status"]}
    observed = [result["observed"] for result in results]
    worst = min(observed) if gate.is_floor else max(observed)
    room = worst - limit if gate.is_floor else limit - worst
    return unknown | {"observed": worst, "headroom": round(room, 2)}


def write_fitted_arm(result: FitResult, resolved: ResolvedArm, output: Path, runs_dir: Path) -> None:
    """Write the arm with the value that fitted. Raises CampaignError if it cannot, or no value was changed."""
    if not (result.change and result.parent_run):
        raise CampaignError("the arm fits as it stands")
    source = find_source(result.source, str(resolved.path), resolved.overrides, runs_dir)
    write_arm(source, result.change, result.parent_run, output)


def fit_document(result: FitResult, written: Path | None) -> dict[str, Any]:
    """What `fit --json` prints. `written` is the file of the arm that fitted."""
    fits = not result.status
    return {
        "schema": "campaign.fit/v1",
        "fits": fits,
        "field": result.field,
        "value": result.attempts[-1].value if fits else None,
        "summary": summary(result),
        "headroom": headroom(result.last_value_attempts) if fits else None,
        "output": written and str(written),
        "attempts": [
            {
                "value": attempt.value,
                "run_id": attempt.folder.name,
                "path": str(attempt.folder),
                "resolved_tts_configuration_sha256": attempt.assessment["resolved_tts_configuration_sha256"],
                "outcome": attempt.outcome,
                "result": what_happened(attempt),
                "confirmation": attempt.is_confirmation,
                "stopped_before": attempt.earlier_stop.run_id if attempt.earlier_stop else None,
                "cut_short": [case._asdict() for case in attempt.cut],
                "doubted": [case._asdict() for case in attempt.doubted],
                "transcribed": attempt.is_transcribed,
                "note": attempt.note,
            }
            for attempt in result.attempts
        ],
    }
