"""Set a candidate against the baseline, and repeat the figures that are within the noise.

A repeat is a signed run with no trials or limits on timing. Repeats are kept apart from the arm's runs, and the same
command reads them again, so that it cannot be rerun until it passes.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from campaign.arms.measurement import Load, Playout
from campaign.arms.policy import Policy
from campaign.arms.resolve import ResolvedArm
from campaign.arms.transcription import Transcription
from campaign.assessment.fingerprint import differences
from campaign.comparison import turns
from campaign.comparison.conditions import kind_of_host
from campaign.comparison.effects import upgrade_of
from campaign.comparison.intervals import FEWEST_CASES
from campaign.comparison.measures import ALL_MEASURES, ERRORS, MEDIANS, PEAKS, quiet, successes
from campaign.comparison.model import Comparison, Difference, RegressionCheck
from campaign.comparison.qualification import Ruling, Standing
from campaign.comparison.regression import judge_figure
from campaign.comparison.standing import gravest
from campaign.comparison.upgrade import Upgrade
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.runs import load_assessment, runs_in, state_of
from campaign.execution.executor import RunStatus
from campaign.studies.qualify.baseline import Baseline, CannotRepeat
from campaign.support.files import sha256_of_content

DEFAULT_MARGIN = 0.1
_FOLDER = ".repeats"
_SAMPLE_S, _SMALLEST_SAMPLE = 4, 8  # short runs lie close together in time, so more of the drift cancels
_LONE_REPEATS = 3
_LONGEST_S = 1800  # of requests in all the repeats, once there are enough for an interval
_BUSY = {"host_busy": True, "finding": "not_comparable", "basis": "the host was busy for the repeats"}

RunOnce = Callable[[ResolvedArm, Path], RunStatus]  # makes a run in that folder


class Interrupted(Exception):
    """A repeat was stopped, so nothing is decided."""


class _Rejected(Exception):
    """A repeat of the candidate was rejected."""


class _Side(NamedTuple):
    role: str
    resolved: ResolvedArm
    run: VerifiedRun


@dataclass
class UpgradeGate:
    """The gate for one candidate."""

    baseline: Baseline
    resolved: ResolvedArm
    candidate: VerifiedRun
    margin: float
    runs_dir: Path
    key: Path | None
    run_once: RunOnce
    _repeats: list[VerifiedRun] = field(default_factory=list)
    _has_run: bool = False

    @property
    def _folder(self) -> Path:
        name = f"{self.candidate.evidence.runtime.run_id}-{sha256_of_content(self.baseline.run_id)[:8]}"
        return self.runs_dir / _FOLDER / name

    def decide(self) -> Upgrade:
        """Raises Interrupted. Repeats that an earlier command left undecided give way to new ones."""
        upgrade = self._decide()
        is_unsettled = upgrade.status == "not_evaluated" and turns.undecided(upgrade.comparison, self.margin)
        if is_unsettled and self._repeats and not self._has_run:
            shutil.rmtree(self._folder)
            self._repeats = []
            return self._decide()
        return upgrade

    def _decide(self) -> Upgrade:
        comparison, steps = turns.against_baseline(self.baseline.run, self.candidate, self.margin), []
        try:
            if turns.words_may_be_chance(comparison, self.margin):
                with suppress(CannotRepeat):
                    comparison, how = self._hear_again(comparison)
                    steps.append(how)
            if doubted := turns.within_the_noise(comparison, self.margin):
                comparison, how = self._repeat(comparison, doubted)
                steps.append(how)
        except _Rejected as rejection:
            steps = [how := str(rejection)]
            check = RegressionCheck(margin=self.margin, status="fail", regressions=[how], unknown=[], not_judged=[])
            comparison = comparison.model_copy(update={"regression_check": check})
        run_ids = [run.evidence.runtime.run_id for run in self._repeats]
        repeats = "; ".join(steps) or None
        return upgrade_of(self.baseline.run, self.candidate, comparison, repeats=repeats, repeat_runs=run_ids)

    def _hear_again(self, first: Comparison) -> tuple[Comparison, str]:
        """Pools the words with those of one more whole run of the candidate, and of the baseline if that can run."""
        recogniser = self.resolved.arm.transcription.model_copy(update={"automatic": True})

        def heard(side: _Side) -> VerifiedRun:
            return self._run(side, 0, slice(None), with_load=False, heard_by=recogniser)

        before = [self.baseline.run]
        after = [self.candidate, heard(_Side("candidate", self.resolved, self.candidate))]
        with suppress(CannotRepeat):
            resolved = self.baseline.arm_beside(self.candidate, self.resolved)
            before.append(heard(_Side("baseline", resolved, self.baseline.run)))
        words = turns.pooled_words(before, after)
        return turns.with_figures(first, [words], self.margin), f"words are compared {words.basis}"

    def _repeat(self, first: Comparison, doubted: Sequence[Difference]) -> tuple[Comparison, str]:
        """The comparison with what repeats add to it, and a sentence on how they were made."""
        candidate = _Side("candidate", self.resolved, self.candidate)
        try:
            baseline = _Side("baseline", self.baseline.arm_beside(self.candidate, self.resolved), self.baseline.run)
            return self._in_turns(first, doubted, (baseline, candidate))
        except CannotRepeat as why:
            cause = f"the sides could not run in turns: {why}"
        undecided = [found for found in turns.undecided(first, self.margin) if self._more_runs_help(found)]
        is_comparable = quiet([self.baseline.run]) and kind_of_host(self.baseline.run) == kind_of_host(self.candidate)
        if not (undecided and is_comparable):
            return first, f"timings are from one run a side, as {cause}"
        try:
            return self._alone(first, undecided, candidate), f"the candidate ran {_LONE_REPEATS} times more, as {cause}"
        except CannotRepeat as why:
            return first, f"timings are from one run a side, as {why}"

    def _in_turns(
        self, first: Comparison, doubted: Sequence[Difference], sides: tuple[_Side, _Side]
    ) -> tuple[Comparison, str]:
        """Samples of the cases come first. They clear no regression, as a server may slow only after many."""
        verdicts = {(found.figure, found.phase): turns.verdict_on(found, self.margin) for found in doubted}
        risen = [key for key, verdict in verdicts.items() if verdict in ("regression", "unknown")]
        is_whole = _takes_whole_runs(risen)
        earlier, figures = len(self._repeats), self._pairs(sides, is_whole=is_whole)
        is_cleared = figures and all(turns.verdict_on(found, self.margin) == "pass" for found in figures)
        if is_cleared and "regression" in verdicts.values() and not is_whole and _stride(self.candidate) > 1:
            figures = self._pairs(sides, is_whole=True)
        how = f"timings were repeated in {(len(self._repeats) - earlier) // 2} pairs of runs, in turns"
        if not figures:  # the first pair's answer was in doubt, and nothing has confirmed it
            figures = [found.model_copy(update=_BUSY) for found in doubted if ALL_MEASURES[found.figure].is_timing]
            how += ", and the host was busy for most"
        return turns.with_figures(first, figures, self.margin), how

    def _pairs(self, sides: tuple[_Side, _Side], *, is_whole: bool) -> list[Difference]:
        """Runs A B, B A, A B and so on, until a figure regresses or all that they measure pass."""
        stride = 1 if is_whole else _stride(self.candidate)
        with_load = is_whole and not any(side.resolved.arm.load.soak_s for side in sides)
        pairs: list[turns.Pair] = []
        for number in range(turns.MOST_PAIRS):
            order, cases = sides[:: -1 if number % 2 else 1], slice(number % stride, None, stride)
            runs = {side.role: self._run(side, number, cases, with_load=with_load) for side in order}
            pairs += turns.pairs_of(runs["baseline"], runs["candidate"])
            # Only a run with all of the arm's cases and load has its peak.
            figures = [each for each in turns.across_pairs(pairs) if with_load or ALL_MEASURES[each.figure].is_timing]
            verdicts = {turns.verdict_on(found, self.margin) for found in figures}
            is_settled = "regression" in verdicts or verdicts == {"pass"}
            is_too_long = figures and sum(map(_seconds, self._repeats)) > _LONGEST_S
            is_too_busy = not figures and number + 1 >= turns.MOST_PAIRS / 2
            if is_settled or is_too_long or is_too_busy:
                break
        return figures

    def _more_runs_help(self, found: Difference) -> bool:
        """Whether more runs of the candidate alone may decide it. With no soak, they would lack a soak's peak."""
        if ALL_MEASURES[found.figure] in PEAKS:
            return not self.resolved.arm.load.soak_s
        return found.finding != "no_interval"

    def _alone(self, first: Comparison, figures: Sequence[Difference], candidate: _Side) -> Comparison:
        """A fixed number of runs, pooled with the first, so that a lucky one cannot end them."""
        takes_load = any(found.phase or ALL_MEASURES[found.figure] in PEAKS for found in figures)
        with_load = takes_load and not self.resolved.arm.load.soak_s
        runs = [self._run(candidate, number, slice(None), with_load=with_load) for number in range(_LONE_REPEATS)]
        wanted = {(found.figure, found.phase) for found in figures}
        pooled = turns.pooled([self.baseline.run], [self.candidate, *runs])
        return turns.with_figures(first, (each for each in pooled if (each.figure, each.phase) in wanted), self.margin)

    def _run(
        self, side: _Side, number: int, cases: slice, *, with_load: bool, heard_by: Transcription | None = None
    ) -> VerifiedRun:
        """A complete repeat of what the side's own run measured: one that is kept, or else a new one."""
        resolved = _cut_down(side, number, cases, with_load=with_load, heard_by=heard_by)
        if not (folder := self._kept(resolved)):
            status, self._has_run = self.run_once(resolved, self._folder), True
            if status.state == "refused":
                raise CannotRepeat(f"a repeat of the {side.role} was refused: {status.note}")
            if not (folder := self._kept(resolved)):
                raise Interrupted
        run = read_verified(folder, signers=None, key=self.key)
        self._repeats.append(run)
        promotion, before, now = run.assessment["promotion"], side.run.evidence.fingerprint, run.evidence.fingerprint
        if side.role == "candidate" and promotion["status"] == "rejected":
            raise _Rejected(f"its repeat {folder.name} was rejected: {promotion['blockers'][0]}")
        if run.assessment["outcome"] != "complete":
            raise CannotRepeat(f"a repeat of the {side.role} is incomplete: {run.assessment['outcome_reason']}")
        # With no looks, a file that only the other cases load is not missed.
        if before and now and (changed := differences(before, now.model_copy(update={"looks": []}))):
            raise CannotRepeat(f"the {side.role} no longer serves what it did: {changed[0]}")
        return run

    def _kept(self, resolved: ResolvedArm) -> Path | None:
        runs = runs_in(self._folder, configuration_sha256=resolved.frozen().resolved_tts_configuration_sha256)
        sealed = (run.folder for run in runs if state_of(run.folder) == "sealed")
        return next((folder for folder in sealed if _is_finished(folder, resolved)), None)


def _is_finished(repeat: Path, resolved: ResolvedArm) -> bool:
    assessment = load_assessment(repeat)
    if assessment["outcome"] == "complete" and resolved.arm.transcription.automatic:
        return bool(assessment["independent_quality"]["asr_status"] == "complete")
    return bool(assessment["outcome"] != "interrupted")


def ruling_of(upgrade: Upgrade | None) -> Ruling:
    """Where the gate alone puts a run."""
    if upgrade is None:
        return Ruling("unfinished", "it has not been set against the baseline")
    if upgrade.status == "pass":
        return Ruling("promotable", None)
    rulings = list(_obstacles(upgrade)) if upgrade.status == "not_evaluated" else []
    standing, reason = gravest(rulings or [Ruling("unmet" if upgrade.status == "fail" else "needs_quiet_host", None)])
    return Ruling(standing, f"against the baseline, {reason or upgrade.reason}")


def _obstacles(upgrade: Upgrade) -> Iterator[Ruling]:
    """What each thing that is undecided waits for."""
    entry = upgrade.comparison.configurations[1]
    if (voice := entry.voice) and voice.finding == "another_speaker" and voice.may_be_default:
        yield Ruling("needs_listener", None)
    for found in (*(entry.against_control or ()), *(entry.under_load or ())):
        if turns.verdict_on(found, upgrade.margin) == "unknown":
            words = None if found.host_busy else next(judge_figure("", found, upgrade.margin))[1].removeprefix(": ")
            yield Ruling(_standing_under(found, entry.runs[0].expected_warm_cases), words)


def _standing_under(undecided: Difference, cases: int) -> Standing:
    """No wait gives a figure that one side lacks or took on another host, or an interval from too few cases."""
    if undecided.figure == ERRORS.key:
        return "needs_checks"
    is_hopeless = undecided.finding == "unknown" or (undecided.finding == "no_interval" and cases < FEWEST_CASES)
    return "unmet" if is_hopeless else "needs_quiet_host"


def _takes_whole_runs(risen: Sequence[tuple[str, str | None]]) -> bool:
    """Whether these figures, each with its phase, are beyond a sample of the cases: memory, load, or the tail alone."""
    measures = {ALL_MEASURES[figure] for figure, _ in risen}
    is_of_tails = bool(measures) and measures.isdisjoint(MEDIANS)
    return is_of_tails or not measures.isdisjoint(PEAKS) or any(phase for _, phase in risen)


def _cut_down(
    side: _Side, number: int, cases: slice, *, with_load: bool, heard_by: Transcription | None
) -> ResolvedArm:
    """The side's arm, cut down to its cases. Its policy's name gives it a hash that no other run has."""
    arm, name = side.resolved.arm, f"repeat {number + 1} of the {side.role}" + ", for its words" * bool(heard_by)
    tables = {
        "load": arm.load if with_load else Load(),
        "playout": Playout(),
        "promotion": Policy(name=name),
        "transcription": heard_by or arm.transcription.model_copy(update={"automatic": False}),
    }
    return replace(
        side.resolved,
        arm=arm.model_copy(update=tables),
        cases=side.resolved.cases[cases],
        label=f"{side.role}-{'words' if heard_by else 'repeat'}-{number + 1}",
        timings_only=True,
    )


def _stride(run: VerifiedRun) -> int:
    """Into how many samples to deal the cases. Each pair takes the next."""
    rows = successes(run)
    return max(1, min(len(rows) // _SMALLEST_SAMPLE, int(sum(row.total_s or 0 for row in rows) / _SAMPLE_S)))


def _seconds(run: VerifiedRun) -> float:
    phases = (run.assessment.get("load") or {}).get("phases", ())
    return float(sum(row.total_s or 0 for row in run.evidence.cases) + sum(phase["measured_s"] for phase in phases))
