"""What `remedy` and `fit` print."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from campaign.arms.layers import join_key
from campaign.cli.options import KeyOverride, Variable
from campaign.cli.output import show_lines
from campaign.studies.fit import FitAttempt, FitResult, headroom, summary
from campaign.studies.remedy import RemedyProposal, RemedyStep
from campaign.studies.setting_text import as_toml, shown
from campaign.support.files import from_here
from campaign.views.terminal.output import Screen
from monitors.gates import GATES, SERVER

_UNPROVEN = "a proposal, not run or proven; a lower setting can cut speech short"
_BY_DURATION = "judged by its duration alone; --set transcription.automatic=true has a recogniser listen for lost words"
_MOST_TO_LISTEN_TO = 5
_NO_CAUSE = "this is what was seen; it does not show that the setting caused the stops, or that the next run will fit"


def show_proposal(screen: Screen, proposal: RemedyProposal, stop_reason: str) -> None:
    change = proposal.change
    screen.field("Stop", f"{proposal.parent_run}: {stop_reason}")
    screen.field("Source", f"{from_here(proposal.source)}, which has the run's hash", wrap=False)
    screen.field("Change", f"{join_key(change.keys)}: {shown(change.before)} -> {shown(change.after)}")
    screen.field("Wrote", f"{proposal.output}: {_UNPROVEN}")
    screen.field("Next", shlex.join(["campaign", "run", str(proposal.output)]), wrap=False)


def show_fit(screen: Screen, result: FitResult) -> None:
    """Each attempt, the result, and for a value that fits, how well."""
    if result.attempts:
        _show_attempts(screen, result)
    screen.field("Result", summary(result))
    if result.status:
        return
    last = result.attempts[-1]
    show_lines(screen, "Headroom", map(_headroom_line, headroom(result.last_value_attempts)))
    show_lines(screen, "Listen to", _clips_to_hear(last))
    if earlier := _earlier_rejections(last):
        screen.field("Earlier", f"this exact configuration was rejected in {earlier} earlier run(s)")


def show_how_to_rerun(
    screen: Screen,
    change: RemedyStep,
    *,
    arm: str,
    overrides: Sequence[KeyOverride],
    variables: Sequence[Variable],
    written: Path | None,
) -> None:
    """The command that runs the value that fitted: from the file that was written, or else with `--set`."""
    words = ["campaign", "run", str(written or arm)]
    if not written:
        words += [f"--unset={key}" if value is None else f"--set={key}={value}" for key, value in overrides]
        words += ["--set", f"{join_key(change.keys)}={as_toml(change.after)}"]
    words += [f"--var={name}={value}" for name, value in variables]
    screen.field("Caution", _NO_CAUSE)
    screen.field("To rerun", shlex.join(words), wrap=False)


def _show_attempts(screen: Screen, result: FitResult) -> None:
    numbered = list(enumerate(result.attempts, 1))
    screen.line()
    header = ("attempt", result.field, "outcome", "server memory", "cut short", "run")
    screen.table(header, [_row(number, attempt) for number, attempt in numbered])
    screen.line()
    for number, attempt in numbered:
        show_lines(screen, "Cut short", [f"attempt {number}, {case.case_id}: {case.reason}" for case in attempt.cut])
        if stop := attempt.earlier_stop:
            screen.field("Stopped", f"attempt {number} does not fit: its configuration was stopped in {stop.run_id}")
        if attempt.note:
            screen.field("Note", f"attempt {number}: {attempt.note}")
    if any(attempt.outcome == "complete" and not attempt.is_transcribed for attempt in result.attempts):
        screen.field("Speech", _BY_DURATION)


def _row(number: int, attempt: FitAttempt) -> tuple[object, ...]:
    peak = attempt.assessment["resource_gate"]["max_observed_server_memory_bytes"]
    memory = "-" if peak is None else SERVER.show(peak)
    return number, shown(attempt.value), attempt.outcome, memory, len(attempt.cut) or "-", attempt.folder.name


def _clips_to_hear(attempt: FitAttempt) -> list[str]:
    """The cases that may have been cut short."""
    lines = [f"{case.case_id}: {case.reason}" for case in attempt.doubted[:_MOST_TO_LISTEN_TO]]
    if more := len(attempt.doubted) - len(lines):
        lines.append(f"and {more} more, which --json lists")
    return lines


def _earlier_rejections(attempt: FitAttempt) -> int:
    earlier = attempt.assessment["earlier_attempts"] or ()
    return sum(run["promotion"] == "rejected" and not run.get("differences") for run in earlier)


def _headroom_line(room: dict[str, Any]) -> str:
    gate = GATES[room["gate"]]
    if room["headroom"] is None:
        return f"{gate.label}: unknown, as {room['reason']}"
    spare = f"{room['headroom']:g} points" if gate.is_floor else gate.show(room["headroom"])
    return f"{gate.label}: {spare} to spare ({gate.show(room['observed'])} at worst; limit {gate.show(room['limit'])})"
