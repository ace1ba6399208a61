"""Walk an arm's [remedy] values, a whole campaign for each, until one fits."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from campaign.arms.frozen import FrozenArm
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.assessment.remedy import look_up
from campaign.custody.verified import read_verified
from campaign.execution.request import request_for
from campaign.studies.changes import name_with, remedy_keys, shown
from campaign.studies.cut_short import CutCase, SpokenRun, cut_short, spoken_in
from campaign.studies.foreground import Foreground
from campaign.studies.remedy import RemedyStep, changes_for, why_no_remedy
from campaign.studies.ticket import Ticket, new_ticket_name
from campaign.supervisor.arm_origins import origin_of
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES, REFUSED
from monitors.gates import GATES

STOPPED = "incomplete-resource"
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


@dataclass(frozen=True)
class FitAttempt:
    value: Any
    folder: Path
    assessment: dict[str, Any]
    cut: list[CutCase]
    doubted: list[CutCase]
    is_transcribed: bool
    is_confirmation: bool
    note: str | None

    @property
    def outcome(self) -> str:
        return str(self.assessment["outcome"])

    @property
    def fits(self) -> bool:
        return self.outcome == "complete" and not self.cut


@dataclass
class FitResult:
    field: str
    source: FrozenArm
    trials: list[FitAttempt]
    status: int = EXIT_CODES[STOPPED]
    ending: str = "the values of [remedy] ran out"
    change: RemedyStep | None = None  # what fitted, unless the arm did as it was
    parent_run: str | None = None

    @property
    def last_value_trials(self) -> list[FitAttempt]:
        first = max((n for n, trial in enumerate(self.trials) if not trial.is_confirmation), default=0)
        return self.trials[first:]


class Fitter:
    def __init__(self, foreground: Foreground, runs_dir: Path, key: Path | None, tell: Callable[[str], None]) -> None:
        self._foreground, self._runs_dir, self._key, self._tell = foreground, runs_dir, key, tell
        self._heard: list[SpokenRun] = []

    def fit(self, resolved: ResolvedArm, confirmations: int) -> FitResult:
        changes, source = changes_for(resolved), origin_of(resolved)
        assert resolved.arm.remedy is not None
        setting = resolved.arm.remedy.field
        # All are read now, so that a bad value is refused at once and an edit in the meantime changes nothing.
        arms = [resolve_arm(str(source.path), resolved.variables, c.applied_to(source.overrides, "-")) for c in changes]
        resolved = resolved.prepared()
        fitting = FitResult(setting, resolved.frozen(), [])
        self._heard = self._parent_of(resolved, setting)
        with self._foreground.in_charge():
            for change, arm in [(None, resolved), *zip(changes, arms, strict=True)]:
                if change:
                    fitting.change, fitting.parent_run = change, fitting.trials[-1].folder.name
                    arm = replace(
                        arm,
                        arm=arm.arm.model_copy(update={"parent_run": fitting.parent_run}),
                        overrides=change.applied_to(resolved.overrides, fitting.parent_run),  # as typed
                        assets=resolved.assets,
                        label=name_with(resolved.name, remedy_keys(arm.arm)[-1], change.after),
                    )
                if self._is_the_last(fitting, arm, confirmations):
                    break
        return fitting

    def _parent_of(self, arm: ResolvedArm, setting: str) -> list[SpokenRun]:
        """An arm that `remedy` wrote is held against the run that it came from, if that is at hand."""
        if parent := arm.arm.parent_run:
            with suppress(CampaignError):
                evidence = read_verified(self._runs_dir / Path(parent).name, signers=None, key=self._key).evidence
                if evidence.corpus == arm.cases:
                    return [spoken_in(evidence, look_up(evidence.arm.parsed().request.body, setting))]
        return []

    def _is_the_last(self, fitting: FitResult, arm: ResolvedArm, confirmations: int) -> bool:
        for repeat in range(1 + confirmations):
            if not (trial := self._try(fitting, arm, is_confirmation=repeat > 0)):
                return True
            if trial.fits:
                continue
            if trial.outcome not in ("complete", STOPPED):
                fitting.status = EXIT_CODES[trial.outcome]
                fitting.ending = f"the last run was {trial.outcome}, and [remedy] is only for resource stops"
                return True
            if trial.outcome == STOPPED and (reason := why_no_remedy(trial.assessment)):
                fitting.ending = reason
                return True
            return False
        fitting.status, fitting.ending = 0, ""
        return True

    def _try(self, fitting: FitResult, arm: ResolvedArm, *, is_confirmation: bool) -> FitAttempt | None:
        value, trial, refusal = look_up(arm.arm.request.body, fitting.field), None, None
        if not self._foreground.is_stopping:
            again = ", again to confirm" if is_confirmation else ""
            self._tell(f"attempt {len(fitting.trials) + 1}: {fitting.field} = {shown(value)}{again}")
            ticket = Ticket(new_ticket_name())
            news = self._foreground.run(ticket, request_for(arm, runs_dir=self._runs_dir, key=self._key))
            ticket.discard()
            refusal = news.refusal
            if folder := news.sealed:
                run = read_verified(folder, signers=None, key=self._key)
                heard = spoken_in(run.evidence, value)
                is_lowered = _is_past_the_first(value, arm) or any(earlier.value != value for earlier in self._heard)
                cut, doubted = cut_short(fitting.field, heard, self._heard, is_lowered=is_lowered)
                self._heard.append(heard)
                trial = FitAttempt(
                    value,
                    self._runs_dir / folder.name,
                    run.assessment,
                    cut=cut,
                    doubted=doubted,
                    is_transcribed=bool(heard.lost_words),
                    is_confirmation=is_confirmation,
                    note=news.unsettled,
                )
                fitting.trials.append(trial)
                self._tell(f"attempt {len(fitting.trials)}: {what_happened(trial)}")
                if trial.outcome != "interrupted":
                    return trial
        fitting.status = REFUSED if refusal else EXIT_CODES["interrupted"]
        fitting.ending = refusal or "it was interrupted"
        return None


def _is_past_the_first(value: Any, arm: ResolvedArm) -> bool:
    """Of [remedy], which need not list the value."""
    assert arm.arm.remedy is not None
    first, *later = arm.arm.remedy.values
    return value in later or (all(type(number) in (int, float) for number in (value, first)) and value < first)


def what_happened(trial: FitAttempt) -> str:
    if trial.outcome != "complete":
        return f"{trial.outcome}: {trial.assessment['outcome_reason']}"
    return f"complete, but {len(trial.cut)} case(s) were cut short" if trial.cut else "complete"


def summary(fitting: FitResult) -> str:
    """What was seen, and no cause."""
    last = fitting.last_value_trials
    if fitting.status:
        seen = f" in {_counted(len(fitting.trials), 'run')} ({_tally(fitting.trials)})" if fitting.trials else ""
        return f"no fit was found{seen}: {fitting.ending}"
    times = {1: "once", 2: "twice"}.get(len(last)) or _counted(len(last), "time")
    before = _tally(fitting.trials[: -len(last)])
    return f"{fitting.field} = {shown(last[0].value)} completed {times}, " + (
        f"after {before}" if before else "as the arm stands"
    )


def _tally(trials: list[FitAttempt]) -> str:
    def kind(trial: FitAttempt) -> tuple[str, str]:
        if trial.outcome == "complete":
            return "run", " that cut speech short" if trial.cut else " that completed"
        return ("stop", "") if trial.outcome == STOPPED else ("run", f" that ended {trial.outcome}")

    return " and ".join(_counted(count, noun) + rest for (noun, rest), count in Counter(map(kind, trials)).items())


def _counted(count: int, noun: str) -> str:
    return f"{_NUMBERS[count] if count < len(_NUMBERS) else count} {noun}{'' if count == 1 else 's'}"


def headroom(trials: list[FitAttempt]) -> list[dict[str, Any]]:
    """For each gate that is on, the least room that any of these runs left. Null where it could not apply."""
    rooms = []
    for results in zip(*(trial.assessment["resource_gate"]["gates"] for trial in trials), strict=True):
        gate, limit = GATES[results[0]["name"]], results[0]["limit"]
        if limit is None:
            continue
        unjudged = next((result for result in results if result["status"] != "pass"), None)
        worst = None if unjudged else (min if gate.is_floor else max)(result["observed"] for result in results)
        room = None if worst is None else round(worst - limit if gate.is_floor else limit - worst, 2)
        reason = unjudged and (unjudged["reason"] or unjudged["status"])
        rooms.append({"gate": gate.name, "limit": limit, "observed": worst, "headroom": room, "reason": reason})
    return rooms
