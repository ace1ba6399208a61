"""Group runs into configurations, and set each against the control."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from campaign.arms.frozen import FrozenArm
from campaign.assessment.fingerprint import differences
from campaign.comparison.caps import cut_short_warnings
from campaign.comparison.conditions import differing_conditions, kind_of_host
from campaign.comparison.differences import difference_in
from campaign.comparison.intervals import RESAMPLES, SEED
from campaign.comparison.measures import (
    MEASURES,
    NATURALNESS,
    contention_of,
    figure_of,
    naturalness_of,
    quiet,
    successes,
    was_streamed,
)
from campaign.comparison.model import ComparedConfiguration, ComparedRun, Comparison
from campaign.comparison.speaking import Speaking, differences_in_speech, speaking_of, voice_change
from campaign.comparison.under_load import LoadSide, differences_under_load, load_side, unshared_phases
from campaign.custody.publishing import without_secrets
from campaign.custody.verified import VerifiedRun
from campaign.evidence.secrets import has_guessable_secret
from campaign.support.errors import CampaignError
from campaign.support.secret_values import MASK

Group = list[VerifiedRun]
Variant = tuple[str, str]

_LONGEST_VALUE = 24


def compare(runs: Sequence[VerifiedRun], *, control: Collection[str] = (), may_skip: bool = True) -> Comparison:
    """Compare runs of one corpus.

    `control` holds run ids. Without any it is the first configuration, or with `may_skip` the first to complete.
    """
    if sized := [_id(run) for run in runs if run.evidence.runtime.sizing]:
        raise CampaignError(f"{sized[0]} is a result of `campaign size`, and has no cases to compare")
    _require_one_corpus(runs)
    guessable = {_hash(run) for run in runs if has_guessable_secret(run.evidence.arm.model_dump())}
    distinct = list({_id(run): without_secrets(run) for run in runs}.values())  # a folder and its zip are one run
    groups, chosen = _groups(distinct, control)
    if chosen is None:
        chosen = next(filter(_complete, groups), None) if may_skip else groups[0]
    names = _names(groups, guessable)
    baseline = _complete(chosen or [])
    baseline_load = load_side(baseline) if baseline and len(groups) > 1 else None
    baseline_speech = speaking_of(baseline if len(groups) > 1 else [])
    entries = [
        _entry(name, group, chosen, baseline_load, baseline_speech) for name, group in zip(names, groups, strict=True)
    ]
    entries = [
        _without_hashes(each) if each.resolved_tts_configuration_sha256 in guessable else each for each in entries
    ]
    named = [(name, run) for name, group in zip(names, groups, strict=True) for run in group]
    warnings = [
        *cut_short_warnings(named),
        *differing_conditions(named),
        *_incomplete_warnings(entries),
        *_rejected_warnings(entries),
        *_busy_warnings(entries),
    ]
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


def configurations(runs: Sequence[VerifiedRun]) -> dict[str, Group]:
    """Each arm's repeats, oldest first and without secrets, under a name of their own. The corpora may differ."""
    guessable = {_hash(run) for run in runs if has_guessable_secret(run.evidence.arm.model_dump())}
    by_arm: dict[str, Group] = defaultdict(list)
    for run in {_id(run): without_secrets(run) for run in runs}.values():
        by_arm[run.evidence.arm.arm].append(run)
    named: dict[str, Group] = {}
    for of_arm in by_arm.values():
        groups = _repeats(sorted(of_arm, key=lambda run: run.evidence.runtime.started_at), ())
        named.update(zip(_names(groups, guessable), groups, strict=True))
    return named


def _without_hashes(entry: ComparedConfiguration) -> ComparedConfiguration:
    """Masks the hashes, for an arm whose typed password they would give away."""
    hidden = {"resolved_tts_configuration_sha256": MASK, "fingerprint_sha256": entry.fingerprint_sha256 and MASK}
    return entry.model_copy(update=hidden)


def _id(run: VerifiedRun) -> str:
    return run.evidence.runtime.run_id


def _hash(run: VerifiedRun) -> str:
    return run.evidence.arm.resolved_tts_configuration_sha256


def _variant(run: VerifiedRun) -> Variant:
    """A run's hash, and the variables that a sweep or `--set` gave it, which are outside that."""
    given = {key: value for key, value in run.evidence.arm.overrides.items() if key.partition(".")[0] == "vars"}
    return _hash(run), json.dumps(given, sort_keys=True)


def _fingerprint(run: VerifiedRun) -> str | None:
    return run.assessment.get("fingerprint_sha256")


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


def _repeats(runs: list[VerifiedRun], control: Collection[str]) -> list[Group]:
    repeats: dict[tuple[Variant, str | None, str, bool], Group] = defaultdict(list)
    for run in runs:
        repeats[_variant(run), _grouping_fingerprint(run, runs), kind_of_host(run), _id(run) in control].append(run)
    return list(repeats.values())


def _groups(runs: list[VerifiedRun], control: Collection[str]) -> tuple[list[Group], Group | None]:
    """Each configuration's repeats, and the group that `control` names."""
    groups = _repeats(runs, control)
    if control:
        chosen, *others = (group for group in groups if _id(group[0]) in control)
        others = [group for group in others if _arm_and_host(group[0]) != _arm_and_host(chosen[0])]
        if others:
            raise CampaignError(
                f"the control must be one configuration on one kind of host, and {_id(chosen[0])} and "
                f"{_id(others[0][0])} are not; name its runs by id"
            )
        return groups, chosen
    if len(groups) == 1 and len(runs) > 1:  # before and after a change that no fingerprint covers
        groups = [runs[:1], runs[1:]]
    return groups, None


def _arm_and_host(run: VerifiedRun) -> tuple[str, str]:
    return _hash(run), kind_of_host(run)


def _grouping_fingerprint(run: VerifiedRun, runs: Sequence[VerifiedRun]) -> str | None:
    """The fingerprint to group a run by. An old or stopped run goes with the only whole one that it fits."""
    fitting = {
        _fingerprint(other) for other in runs if _arm_and_host(other) == _arm_and_host(run) and _fits(run, other)
    }
    fitting.discard(None)
    return fitting.pop() if len(fitting) == 1 else _fingerprint(run)


def _fits(run: VerifiedRun, other: VerifiedRun) -> bool:
    own, theirs = run.evidence.fingerprint, other.evidence.fingerprint
    if own and theirs and _fingerprint(run):
        return theirs.is_whole and not own.is_whole and not differences(own, theirs)
    return _fingerprint(run) is None


def _names(groups: list[Group], guessable: Collection[str]) -> list[str]:
    """Name each group for its arm. Two that would share a name add what was overridden, or the hash, or a number."""
    arms = {_variant(group[0]): group[0].evidence.arm for group in groups}
    names = {each: " ".join((arm.arm, *_differing_overrides(arm, arms.values()))) for each, arm in arms.items()}
    uses = Counter(names.values())
    for (sha256, variables), name in names.items():
        if uses[name] > 1 and sha256 not in guessable:
            names[sha256, variables] = f"{name} {sha256[:6]}"
    return list(_numbered([names[_variant(group[0])] for group in groups]))


def _numbered(names: list[str]) -> Iterator[str]:
    """Number the names that occur more than once."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield f"{name} #{seen[name]}" if names.count(name) > 1 else name


def _differing_overrides(arm: FrozenArm, others: Collection[FrozenArm]) -> Iterator[str]:
    for key, value in arm.overrides.items():
        if any(other.arm == arm.arm and (key, value) not in other.overrides.items() for other in others):
            words = value if isinstance(value, str) else json.dumps(value)
            words = words if len(words) <= _LONGEST_VALUE else f"...{words[-_LONGEST_VALUE:]}"
            yield f"{key.rpartition('.')[2]}={words}"


def _entry(
    name: str, group: Group, control: Group | None, control_load: LoadSide | None, control_speech: Speaking
) -> ComparedConfiguration:
    complete, baseline = _complete(group), _complete(control or [])
    measured = complete or [max(group, key=lambda run: len(successes(run)))]
    is_compared = complete and baseline and group is not control
    loads = (control_load, load_side(complete)) if is_compared and control_load else None
    speech = speaking_of(complete) if is_compared else None
    return ComparedConfiguration(
        name=name,
        arm=group[0].evidence.arm.arm,
        resolved_tts_configuration_sha256=_hash(group[0]),
        fingerprint_sha256=next(filter(None, map(_fingerprint, group)), None),
        is_control=group is control,
        runs=[_summary(run) for run in group],
        complete_runs=len(complete),
        timed_on_busy_host=not quiet(measured),
        streamed=was_streamed(measured),
        figures={key: figure_of(measured, measure) for key, measure in MEASURES.items()}
        | {NATURALNESS.key: naturalness_of(measured)},
        against_control=[difference_in(m, baseline, complete) for m in MEASURES.values()] if is_compared else None,
        voice=voice_change(control_speech, speech) if speech else None,
        speech=differences_in_speech(control_speech, speech) if speech else None,
        under_load=differences_under_load(*loads) if loads else None,
        unshared_load_phases=unshared_phases(*loads) if loads else [],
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
        rejection=_rejection(run),
        caveats=[str(words) for words in assessment["promotion"].get("caveats") or ()],
        host_busy=contention_of(run).get("busy"),
        host_summary=contention_of(run).get("summary", "the CPU that other programs took was not recorded"),
        naturalness_model=(assessment["independent_quality"].get("naturalness") or {}).get("model"),
    )


def _rejection(run: VerifiedRun) -> str | None:
    promotion = run.assessment["promotion"]
    if promotion["status"] != "rejected":
        return None
    if run.assessment["rules_version"] < 3 and run.assessment["outcome"] == "complete":  # nothing else could
        return "rejected by listening"
    return f"rejected ({'; '.join(promotion['blockers'])})"


def _incomplete_warnings(entries: list[ComparedConfiguration]) -> Iterator[str]:
    for entry in entries:
        if 0 < entry.complete_runs < len(entry.runs):
            counted = f"{entry.complete_runs} of {len(entry.runs)} runs"
            yield f"{entry.name} completed {counted}; its figures leave out the rest, which flatters it"
        elif entry.is_control and not entry.complete_runs:
            yield f"the control, {entry.name}, has no complete run, so nothing is set against it"


def _rejected_warnings(entries: list[ComparedConfiguration]) -> Iterator[str]:
    for entry in entries:
        if run := next((run for run in entry.runs if run.outcome == "complete" and run.rejection), None):
            yield f"{entry.name} was {run.rejection}, whatever these figures show"


def _busy_warnings(entries: list[ComparedConfiguration]) -> Iterator[str]:
    for entry in entries:
        if busy := [run for run in entry.runs if run.outcome == "complete" and run.host_busy]:
            which = f"in {len(busy)} of {entry.complete_runs} runs, " if entry.complete_runs > 1 else ""
            yield f"{entry.name}: {which}{busy[-1].host_summary}; those timings are not compared"
