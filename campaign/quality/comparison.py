"""Runs side by side. Pure."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from campaign.arms.frozen import FrozenArm
from campaign.custody.amend import VerifiedRun
from campaign.quality.comparison_model import ComparedRun, Comparison, Configuration
from campaign.quality.conditions import differing_conditions, kind_of_host
from campaign.quality.differences import difference_in
from campaign.quality.intervals import RESAMPLES, SEED
from campaign.quality.measures import MEASURES, figure_of, successes, was_streamed
from campaign.support.errors import CampaignError

Group = list[VerifiedRun]

_LONGEST_VALUE = 24


def compare(runs: Sequence[VerifiedRun], *, control: Collection[str] = (), may_skip: bool = True) -> Comparison:
    """`control` holds run ids. Without any it is the first configuration, or with `may_skip` the first to complete."""
    _require_one_corpus(runs)
    distinct = list({_id(run): run for run in runs}.values())  # a folder and its zip are not two repeats
    groups, chosen = _groups(distinct, control)
    chosen = chosen or (next(filter(_complete, groups), None) if may_skip else groups[0])
    names = _names(groups)
    entries = [_entry(name, group, chosen) for name, group in zip(names, groups, strict=True)]
    named = [(name, run) for name, group in zip(names, groups, strict=True) for run in group]
    warnings = [*differing_conditions(named), *_incomplete(entries), *_rejected_by_ear(entries)]
    if len(distinct) < len(runs):
        warnings.append("a run was given more than once, and counts once")
    return Comparison(
        corpus_sha256=runs[0].evidence.arm.corpus_sha256,
        control=next((entry.name for entry in entries if entry.is_control), None),
        configurations=sorted(entries, key=lambda entry: not entry.is_control),
        warnings=warnings,
        resamples=RESAMPLES,
        seed=SEED,
    )


def _id(run: VerifiedRun) -> str:
    return run.evidence.runtime.run_id


def _hash(run: VerifiedRun) -> str:
    return run.evidence.arm.resolved_tts_configuration_sha256


def _complete(group: Group) -> Group:
    return [run for run in group if run.assessment["outcome"] == "complete"]


def _require_one_corpus(runs: Sequence[VerifiedRun]) -> None:
    if not runs:
        raise CampaignError("there are no runs to compare")
    first = runs[0].evidence.arm
    for run in runs:
        if (arm := run.evidence.arm).corpus_sha256 != first.corpus_sha256:
            raise CampaignError(
                f"{_id(runs[0])} and {_id(run)} spoke different corpora (corpus_sha256 {first.corpus_sha256[:12]} and "
                f"{arm.corpus_sha256[:12]}), so their cases cannot be paired; run both arms on one corpus"
            )


def _groups(runs: list[VerifiedRun], control: Collection[str]) -> tuple[list[Group], Group | None]:
    """Each configuration's repeats, and the group that `control` names."""
    repeats: dict[tuple[str, str, bool], Group] = defaultdict(list)
    for run in runs:
        repeats[_hash(run), kind_of_host(run), _id(run) in control].append(run)
    groups = list(repeats.values())
    if control:
        chosen, *others = (group for group in groups if _id(group[0]) in control)
        if others:
            raise CampaignError(
                f"the control must be one configuration on one kind of host, and {_id(chosen[0])} and "
                f"{_id(others[0][0])} are not; name its runs by id"
            )
        return groups, chosen
    if len(groups) == 1 and len(runs) > 1:  # before and after a change that the hash does not cover
        groups = [runs[:1], runs[1:]]
    return groups, None


def _names(groups: list[Group]) -> list[str]:
    """The arm's, and as much more as tells two apart: what was overridden, else the hash, else a number."""
    arms = {_hash(group[0]): group[0].evidence.arm for group in groups}
    stems = {sha256: " ".join((arm.arm, *_telling_overrides(arm, arms.values()))) for sha256, arm in arms.items()}
    uses = Counter(stems.values())
    stems = {sha256: f"{stem} {sha256[:6]}" if uses[stem] > 1 else stem for sha256, stem in stems.items()}
    names = [stems[_hash(group[0])] for group in groups]
    return [f"{name} #{names[: n + 1].count(name)}" if names.count(name) > 1 else name for n, name in enumerate(names)]


def _telling_overrides(arm: FrozenArm, others: Collection[FrozenArm]) -> Iterator[str]:
    for key, value in arm.overrides.items():
        if any(other.arm == arm.arm and (key, value) not in other.overrides.items() for other in others):
            words = value if isinstance(value, str) else json.dumps(value)
            words = words if len(words) <= _LONGEST_VALUE else f"...{words[-_LONGEST_VALUE:]}"
            yield f"{key.rpartition('.')[2]}={words}"


def _entry(name: str, group: Group, control: Group | None) -> Configuration:
    complete, baseline = _complete(group), _complete(control or [])
    measured = complete or [max(group, key=lambda run: len(successes(run)))]
    is_compared = complete and baseline and group is not control
    return Configuration(
        name=name,
        arm=group[0].evidence.arm.arm,
        resolved_tts_configuration_sha256=_hash(group[0]),
        is_control=group is control,
        runs=[_summary(run) for run in group],
        complete_runs=len(complete),
        streamed=was_streamed(measured),
        figures={key: figure_of(measured, measure) for key, measure in MEASURES.items()},
        against_control=[difference_in(m, baseline, complete) for m in MEASURES.values()] if is_compared else None,
    )


def _summary(run: VerifiedRun) -> ComparedRun:
    assessment = run.assessment
    return ComparedRun(
        run_id=_id(run),
        assessment_sha256=run.assessment_sha256,
        outcome=assessment["outcome"],
        outcome_reason=str(assessment.get("outcome_reason")),
        successful_warm_cases=assessment["tts"]["successful_warm_cases"],
        expected_warm_cases=assessment["tts"]["expected_warm_cases"],
        promotion=assessment["promotion"]["status"],
        caveats=[str(words) for words in assessment["promotion"].get("caveats") or ()],
    )


def _incomplete(entries: list[Configuration]) -> Iterator[str]:
    for entry in entries:
        if 0 < entry.complete_runs < len(entry.runs):
            counted = f"{entry.complete_runs} of {len(entry.runs)} runs"
            yield f"{entry.name} completed {counted}; its figures leave out the rest, which flatters it"
        elif entry.is_control and not entry.complete_runs:
            yield f"the control, {entry.name}, has no complete run, so nothing is set against it"


def _rejected_by_ear(entries: list[Configuration]) -> Iterator[str]:
    """Nothing else rejects a complete run."""
    for entry in entries:
        if any((run.outcome, run.promotion) == ("complete", "rejected") for run in entry.runs):
            yield f"{entry.name} was rejected by listening, which none of these figures shows"
