"""From a candidate's comparison with its baseline to the `Upgrade`: what the changes did, topic by topic. Pure."""

from collections.abc import Iterator, Sequence
from typing import get_args

from campaign.assessment.sound import CHECKS
from campaign.comparison.changes import changes_between
from campaign.comparison.measures import (
    ALL_MEASURES,
    AUDIBLE,
    CAPACITIES,
    ERRORS,
    FAILURES,
    GPU_MEMORY,
    LOUDNESS,
    MEMORY,
    NATURALNESS,
    PACE,
    PAUSES,
    RTF,
    STALLS,
    START,
    START_TAIL,
    Measure,
    transcripts_of,
)
from campaign.comparison.model import Comparison, Difference, VoiceChange
from campaign.comparison.regression import is_less_natural, judge_figure
from campaign.comparison.upgrade import Effect, EffectStatus, Topic, Upgrade
from campaign.custody.publishing import without_secrets
from campaign.custody.verified import VerifiedRun

Part = tuple[EffectStatus, str]

_FIGURES: dict[Topic, tuple[Measure, ...]] = {
    "words": (ERRORS,),
    "voice": (PACE, PAUSES),
    "sound": (NATURALNESS, LOUDNESS),
    "latency": (START, START_TAIL, AUDIBLE, RTF, STALLS),
    "memory": (MEMORY, GPU_MEMORY),
    "capacity": (*CAPACITIES.values(), FAILURES),
}
_ALWAYS_TOLD = (ERRORS, NATURALNESS, START, RTF, MEMORY, *CAPACITIES.values())  # the rest only if they changed
_OF_THE_VOICE = {"speaker_change", "other_speaker", "wrong_speaker", "voice_unconfirmed"}
_FINDINGS: dict[str, EffectStatus] = {"better": "better", "worse": "changed", "changed": "changed"}
_HEADLINES = {
    "pass": "No regression against the baseline",
    "fail": "Worse than the baseline",
    "not_evaluated": "Not yet shown to be as good as the baseline",
}


def upgrade_of(
    baseline: VerifiedRun,
    candidate: VerifiedRun,
    comparison: Comparison,
    *,
    repeats: str | None = None,
    repeat_runs: Sequence[str] = (),
) -> Upgrade:
    """Puts a comparison of the two, with its regression check, in a reader's terms."""
    check = comparison.regression_check
    assert check
    entry, sides = comparison.configurations[1], (without_secrets(baseline), without_secrets(candidate))
    parts: dict[Topic, list[Part]] = {topic: [] for topic in _FIGURES}
    if entry.voice:
        parts["voice"].append(_speaker(entry.voice))
    for found in (*(entry.against_control or ()), *(entry.speech or ()), *(entry.under_load or ())):
        measure = ALL_MEASURES[found.figure]
        topic = next(topic for topic, measures in _FIGURES.items() if measure in measures)
        parts[topic] += _figure(found, measure, check.margin, is_judged=found not in (entry.speech or ()))
    if entry.complete_runs:
        for topic, part in _flags(*sides):
            parts[topic].append(part)
        parts["capacity"] += _trials(*sides)
    reasons = [words.removeprefix(f"{entry.name}: ") for words in check.regressions or check.unknown]
    return Upgrade(
        arm=candidate.evidence.arm.arm,
        run_id=candidate.evidence.runtime.run_id,
        baseline_run_id=baseline.evidence.runtime.run_id,
        margin=check.margin,
        status=check.status,
        headline=_HEADLINES[check.status],
        reason=reasons[0] if reasons else f"no figure is clearly worse by more than {100 * check.margin:g}%",
        changes=changes_between(*sides),
        effects=[_effect(topic, found, is_complete=bool(entry.complete_runs)) for topic, found in parts.items()],
        repeats=repeats,
        repeat_runs=list(repeat_runs),
        comparison=comparison,
    )


def _effect(topic: Topic, parts: list[Part], *, is_complete: bool) -> Effect:
    """The weightiest part gives the status, and is told first."""
    if not parts:
        why = "it takes [load] and [playout] in both arms" if is_complete else "the run is incomplete"
        return Effect(topic=topic, status="not_judged", words=why)
    parts = sorted(parts, key=lambda part: get_args(EffectStatus).index(part[0]))
    return Effect(topic=topic, status=parts[0][0], words="; ".join(dict.fromkeys(words for _, words in parts)))


def _figure(found: Difference, measure: Measure, margin: float, *, is_judged: bool) -> Iterator[Part]:
    label = f"{measure.label} in {found.phase}" if found.phase else measure.label
    kinds = {kind for kind, _ in judge_figure("", found, margin)} if is_judged else set()
    status = _FINDINGS.get(found.finding, "same")
    if "regression" in kinds or is_less_natural(found, margin):
        status = "regressed"
    elif "unknown" in kinds or found.host_busy:
        status = "undecided"
    elif found.control is None or found.candidate is None:
        status = "not_judged"
    elif found.finding == "no_interval" and found.ratio and abs(found.ratio - 1) > margin:
        status = "changed"
    if status in ("same", "not_judged") and (found.phase or measure not in _ALWAYS_TOLD):
        return
    if found.host_busy:
        yield status, found.basis
    elif found.control is None or found.candidate is None or found.finding == "unknown":
        yield status, f"{label}: {found.basis}"
    else:
        yield status, f"{label} {measure.show(found.control)} to {measure.show(found.candidate)}{_change(found)}"


def _change(found: Difference) -> str:
    """A ratio as a percentage, with its interval if it has one. A rate or a score speaks for itself."""
    if found.ratio is None or found.figure in (ERRORS.key, FAILURES.key, NATURALNESS.key):
        return ""
    low_to_high = " to ".join(f"{ratio - 1:+.0%}" for ratio in found.ratio_interval or ())
    return f" ({found.ratio - 1:+.0%}{low_to_high and ', from '}{low_to_high})"


def _speaker(voice: VoiceChange) -> Part:
    if voice.finding == "unknown":
        return "not_judged", voice.basis
    if voice.finding == "same":
        return "same", "the same speaker"
    if voice.is_unasked:
        return "regressed", f"another speaker answers the same request ({voice.basis})"
    if voice.finding == "changed":
        return "changed", f"the timbre changed ({voice.basis})"
    return "undecided" if voice.may_be_default else "changed", "another speaker, and the request asks for another"


def _flags(baseline: VerifiedRun, candidate: VerifiedRun) -> Iterator[tuple[Topic, Part]]:
    """How many cases each topic flags. That differs by chance, and only a listener makes it a fault."""
    if baseline.assessment["rules_version"] < 3 or not (transcripts_of(baseline) and transcripts_of(candidate)):
        return
    before, after = _flagged(baseline), _flagged(candidate)
    for topic in after:
        if before[topic] or after[topic]:
            is_most = len(after[topic]) > len(candidate.evidence.corpus) / 2 >= len(before[topic])
            words = f"flagged cases {len(before[topic])} to {len(after[topic])}"
            yield topic, ("changed" if is_most else "same", words)


def _flagged(run: VerifiedRun) -> dict[Topic, set[str]]:
    quality, ids = run.assessment["independent_quality"], {case.id for case in run.evidence.corpus}
    checked = (finding for row in run.evidence.cases if row.audio_checks for finding in row.audio_checks.findings)
    of_the_sound = {each.kind for each in CHECKS} | {each.kind for each in checked} | {"heard_by_listener"}
    found = [(each["kind"], case["case_id"]) for case in quality["flagged_cases"] or () for each in case["reasons"]]
    found += [(flag["kind"], case_id) for flag in quality["run_flags"] or () for case_id in flag["case_ids"]]
    cases: dict[Topic, set[str]] = {"words": set(), "voice": set(), "sound": set()}
    for kind, case_id in found:
        cases["voice" if kind in _OF_THE_VOICE else "sound" if kind in of_the_sound else "words"] |= {case_id} & ids
    return cases


def _trials(baseline: VerifiedRun, candidate: VerifiedRun) -> Iterator[Part]:
    """The trials that one side failed and the other passed."""
    before, after = (run.assessment.get("trials") or {} for run in (baseline, candidate))
    for name in after:
        statuses = before.get(name, {}).get("status"), after[name]["status"]
        if statuses == ("pass", "fail"):
            yield "regressed", f"the {name} trial now fails: {after[name]['message']}"
        elif statuses == ("fail", "pass"):
            yield "better", f"the {name} trial now passes"
