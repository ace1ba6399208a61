"""`remedy` and `fit`."""

import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from campaign.arms.layers import join_key
from campaign.arms.overrides import typed_overrides
from campaign.arms.resolve import resolve_arm
from campaign.cli.options import Assignment, Variable
from campaign.cli.output import Output
from campaign.custody.verified import VerifiedRun
from campaign.execution.host_wait import SettleTimes
from campaign.execution.local import LocalExecutor
from campaign.studies import remedy as remedies
from campaign.studies.changes import as_toml, shown
from campaign.studies.fit import STOPPED, FitResult, Fitter, headroom, summary, what_happened
from campaign.supervisor.attempts import warnings_ahead
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal.output import Screen
from monitors.gates import GATES

_UNPROVEN = "a proposal, not run or proven; a lower setting can cut speech short"
_BY_DURATION = "judged by its duration alone; --set transcription.automatic=true has a recogniser listen for lost words"
_MOST_DOUBTS = 5
_NO_CAUSE = "this is what was seen; it does not show that the setting caused the stops, or that the next run will fit"


def propose_remedy(
    run: VerifiedRun, arm: str | None, settings: list[Assignment], file: Path | None, runs_dir: Path, printer: Output
) -> int:
    out, err = printer.out, printer.err
    parent = run.assessment["run_id"]
    try:
        remedies.require_a_stop(run.assessment)
        overrides = typed_overrides(settings)
        source = remedies.find_source(run.evidence.arm, arm, overrides, runs_dir)
        if not (changes := remedies.changes_for(source)):
            raise remedies.NoRemedy(f"{source.path}: [remedy] has no value left to try; add one to its values")
    except remedies.NoRemedy as error:
        err.line(f"campaign: {error}")
        if printer.as_json:
            out.write(pretty_json({"status": "no_proposal", "parent_run": parent, "reason": str(error)}))
        return EXIT_CODES[STOPPED]
    change = changes[0]
    output = file or _near(remedies.default_output(source, change))
    sha256 = remedies.write_arm(source, change, parent, output)
    for warning in warnings_ahead(runs_dir, {sha256: str(output)}):
        err.line(warning)
    if printer.as_json:
        proposal = {"status": "proposal_only_not_run_or_proven", "parent_run": parent, "key": join_key(change.keys)}
        proposal |= {"before": change.before, "after": change.after, "resolved_tts_configuration_sha256": sha256}
        out.write(pretty_json(proposal | {"source": str(source.path), "output": str(output)}))
        return 0
    out.field("Stop", f"{parent}: {run.assessment['outcome_reason']}")
    out.field("Source", f"{_near(source.path)}, which has the run's hash", wrap=False)
    out.field("Change", f"{join_key(change.keys)}: {shown(change.before)} -> {shown(change.after)}")
    out.field("Wrote", f"{output}: {_UNPROVEN}")
    out.field("Next", shlex.join(["campaign", "run", str(output)]), wrap=False)
    return 0


def _near(path: Path) -> Path:
    return Path(os.path.relpath(path)) if path.absolute().is_relative_to(Path.cwd()) else path


class FitArguments(NamedTuple):
    arm: str
    set: list[Assignment]
    var: list[Variable]
    confirm: int
    output: Path | None
    settle: float
    settle_limit: float
    key: Path | None
    runs_dir: Path


def fit_arm(arguments: FitArguments, printer: Output) -> int:
    out, err = printer.out, printer.err
    resolved = resolve_arm(arguments.arm, dict(arguments.var), typed_overrides(arguments.set))
    if arguments.output:
        remedies.require_room_for(arguments.output)
    executor = LocalExecutor(arguments.runs_dir, arguments.key, SettleTimes(arguments.settle, arguments.settle_limit))
    fitting = Fitter(resolved, arguments.runs_dir, arguments.key, err).fit(executor, arguments.confirm)
    written = None
    if arguments.output and not fitting.status and fitting.change and fitting.parent_run:
        try:
            source = remedies.find_source(fitting.source, str(resolved.path), resolved.overrides, arguments.runs_dir)
            remedies.write_arm(source, fitting.change, fitting.parent_run, arguments.output)
            written = arguments.output
        except CampaignError as error:  # hours of runs still get their summary
            err.line(f"campaign: {arguments.output} was not written: {error}")
    elif arguments.output and not fitting.status:
        err.line(f"campaign: {arguments.output} was not written: the arm fits as it stands")
    _show(fitting, arguments, written, err if printer.as_json else out)
    if printer.as_json:
        out.write(pretty_json(_document(fitting, written)))
    return fitting.status


def _show(fitting: FitResult, arguments: FitArguments, written: Path | None, out: Screen) -> None:
    if fitting.attempts:
        rows = [
            (n, shown(trial.value), trial.outcome, _peak(trial.assessment), len(trial.cut) or "-", trial.folder.name)
            for n, trial in enumerate(fitting.attempts, 1)
        ]
        out.line()
        out.table(("attempt", fitting.field, "outcome", "server memory", "cut short", "run"), rows)
        out.line()
    for number, trial in enumerate(fitting.attempts, 1):
        for index, case in enumerate(trial.cut):
            out.field("" if index else "Cut short", f"attempt {number}, {case.case_id}: {case.reason}")
        if trial.note:
            out.field("Note", f"attempt {number}: {trial.note}")
    if any(trial.outcome == "complete" and not trial.is_transcribed for trial in fitting.attempts):
        out.field("Speech", _BY_DURATION)
    out.field("Result", summary(fitting))
    if fitting.status:
        return
    for index, room in enumerate(headroom(fitting.last_value_attempts)):
        out.field("" if index else "Headroom", _room_in_words(room))
    last = fitting.attempts[-1]
    doubts = [f"{case.case_id}: {case.reason}" for case in last.doubted]
    more = [f"and {len(doubts) - _MOST_DOUBTS} more, which --json lists"] if doubts[_MOST_DOUBTS:] else []
    for index, doubt in enumerate(doubts[:_MOST_DOUBTS] + more):
        out.field("" if index else "Listen to", doubt)
    if earlier := _stops_before(fitting):
        out.field("Earlier", f"this exact configuration was rejected in {earlier} earlier run(s) in this runs folder")
    if change := fitting.change:
        out.field("Caution", _NO_CAUSE)
        settings = [f"--set={key}={value}" if value is not None else f"--unset={key}" for key, value in arguments.set]
        changed = [arguments.arm, *settings, "--set", f"{join_key(change.keys)}={as_toml(change.after)}"]
        variables = [f"--var={name}={value}" for name, value in arguments.var]
        words = ["campaign", "run", *([str(written)] if written else changed), *variables]
        out.field("To rerun", shlex.join(words), wrap=False)


def _stops_before(fitting: FitResult) -> int:
    attempts = fitting.attempts[-1].assessment["earlier_attempts"] or ()
    return sum(attempt["promotion"] == "rejected" and not attempt.get("differences") for attempt in attempts)


def _peak(assessment: dict[str, Any]) -> str:
    peak = assessment["resource_gate"]["max_observed_server_memory_bytes"]
    return "-" if peak is None else GATES["max_server_memory"].show(peak)


def _room_in_words(room: dict[str, Any]) -> str:
    gate = GATES[room["gate"]]
    if room["headroom"] is None:
        return f"{gate.label}: unknown, as {room['reason']}"
    spare = f"{room['headroom']:g} points" if gate.is_floor else gate.show(room["headroom"])
    return f"{gate.label}: {spare} to spare ({gate.show(room['observed'])} at worst; limit {gate.show(room['limit'])})"


def _document(fitting: FitResult, written: Path | None) -> dict[str, Any]:
    fits = not fitting.status
    return {
        "schema": "campaign.fit/v1",
        "fits": fits,
        "field": fitting.field,
        "value": fitting.attempts[-1].value if fits else None,
        "summary": summary(fitting),
        "headroom": headroom(fitting.last_value_attempts) if fits else None,
        "output": written and str(written),
        "attempts": [
            {
                "value": trial.value,
                "run_id": trial.folder.name,
                "path": str(trial.folder),
                "resolved_tts_configuration_sha256": trial.assessment["resolved_tts_configuration_sha256"],
                "outcome": trial.outcome,
                "result": what_happened(trial),
                "confirmation": trial.is_confirmation,
                "cut_short": [case._asdict() for case in trial.cut],
                "doubted": [case._asdict() for case in trial.doubted],
                "transcribed": trial.is_transcribed,
                "note": trial.note,
            }
            for trial in fitting.attempts
        ],
    }
