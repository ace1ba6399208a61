"""A run's verdict in a reader's terms: its headline, what goes with its status, its origin and its custody.

The terminal, the page and the reports all draw on these, so they cannot disagree.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from campaign.custody.results import Check, Verification
from campaign.views.model import advice
from campaign.views.model.assessment import AssessmentView, AttemptView
from campaign.views.model.capacity import CapacityView
from campaign.views.model.cases import CaseView
from campaign.views.model.gates import gates_of
from campaign.views.model.performance import FIRST_AUDIO, PLAYBACK_START, RTF, was_streamed
from campaign.views.model.progress import UNLOGGED_PHASES, RunProgress, figure_in
from campaign.views.model.run import RunView
from campaign.views.text import (
    UNKNOWN,
    Fact,
    Tone,
    amount,
    clock,
    counted,
    formatted,
    moment,
    or_unknown,
    sentence,
    tone_of,
)
from monitors.gates import GATES, SERVER
from monitors.sizes import round_size

_CUSTODY_CHECKS = ("signature", "trust", "evidence", "verdict")
_MOST_NEAR_ATTEMPTS = 5
_MOST_FAILURES = 100
_IDLE_GATE = {"off": "gate off", "not_applicable": "gate not applicable"}
_SILENT_NEIGHBOUR = "Stopped when a neighbour fell silent"
_ENDINGS = {
    "incomplete-resource": "stopped at a memory limit",
    "incomplete-server": "the server failed",
    "incomplete-cases": "some cases failed",
    "interrupted": "interrupted before the end",
}


class VerdictSummary(NamedTuple):
    """The top of a report or a page."""

    status: str  # the outcome, or the run's state until it has one
    tone: Tone
    headline: str  # the promotion status, and its main reason
    why: str | None
    promotion: str | None = None
    facts: tuple[Fact, ...] = ()  # the other reasons, the next steps, and what was not judged
    details: tuple[Fact, ...] = ()  # what was run, and what came before


class KeyFigure(NamedTuple):
    label: str
    value: str
    note: str


class FailureSummary(NamedTuple):
    listed: list[CaseView]
    unlisted: int
    never_sent: list[CaseView]


class Custody(NamedTuple):
    """What `verify` found. Views check nothing themselves."""

    checks: Mapping[str, Check]

    @classmethod
    def of(cls, verification: Verification) -> "Custody":
        return cls({name: getattr(verification, name) for name in _CUSTODY_CHECKS})

    @classmethod
    def unchecked(cls, why: str) -> "Custody":
        return cls(dict.fromkeys(_CUSTODY_CHECKS, Check("not_checked", why)))

    @property
    def status(self) -> str:
        failed = {name for name, check in self.checks.items() if check.status == "fail"}
        statuses = {check.status for check in self.checks.values()}
        if failed:
            return "unknown signer" if failed == {"trust"} else "does not verify"
        if statuses == {"pass"}:
            return "verified"
        return "verified in part" if "pass" in statuses else "not verified"

    @property
    def tone(self) -> Tone:
        if self.status == "verified":
            return "good"
        return "bad" if self.status == "does not verify" else "warn"

    @property
    def has_intact_evidence(self) -> bool:
        """Whether the files are those that were signed, by whomever."""
        return self._holds("signature", "evidence")

    @property
    def upholds_the_verdict(self) -> bool:
        """Whether a trusted key signed the verdict, and the evidence gave it again."""
        return self._holds(*_CUSTODY_CHECKS)

    @property
    def next_step(self) -> str | None:
        """What to do about a verdict that is not upheld."""
        if self.upholds_the_verdict:
            return None
        if self.status == "unknown signer":
            return "if you trust the signer, name their key with --signers; Custody gives the line"
        return "ask for a whole and current copy of the run, or run the arm again"

    def _holds(self, *names: str) -> bool:
        return all(name in self.checks and self.checks[name].status in ("pass", "withheld") for name in names)


def verdict_of(run: RunView, custody: Custody | None = None) -> VerdictSummary:
    """The run's verdict. It is green only for a promotable run, whose `custody`, if that was checked, upholds it."""
    if run.assessment is None:
        return _verdict_so_far(run)
    summary = summary_of(run.assessment)
    if custody is None or custody.upholds_the_verdict or run.assessment.is_overturned:
        return summary
    if custody.tone != "bad" and summary.tone != "good":
        return summary
    faults = (check.detail for check in custody.checks.values() if check.status not in ("pass", "withheld"))
    claim = Fact("It claims", summary.headline[:1].lower() + summary.headline[1:])
    facts = (claim, *(fact for fact in summary.facts if fact.label != "Next"), Fact("Next", custody.next_step or ""))
    headline = "Unverified: its claim to be promotable was not confirmed"
    if custody.tone == "bad":
        headline = "Not to be relied on: this run does not verify"
    why = next(faults, "").partition("; if you trust")[0]
    return summary._replace(tone=custody.tone, headline=headline, why=why, facts=facts)


def summary_of(assessment: AssessmentView) -> VerdictSummary:
    """The verdict that an assessment states."""
    status, tone = assessment.promotion.status, tone_of(assessment.promotion.status)
    details = (*origin_facts(assessment), *closing_facts(assessment))
    facts = tuple(promotion_facts(assessment))
    if (capacity := assessment.capacity) and not assessment.is_overturned:
        tone = "plain" if capacity.text_characters and capacity.finished else "warn"
        return VerdictSummary(
            "sized", tone, sentence(capacity.summary), why_unsized(assessment), status, facts, details
        )
    headline = f"{'No verdict' if status == UNKNOWN else sentence(status)}: {main_reason(assessment)}"
    if assessment.is_overturned:
        headline = f"Superseded: a later verdict {'cannot be read' if status == UNKNOWN else f'says {status}'}"
    stop_reason = (assessment.resource_gate.stop_reason or "").replace("_", " ")
    why = None if assessment.outcome == "complete" else assessment.outcome_reason or stop_reason or None
    return VerdictSummary(
        assessment.outcome, "warn" if tone == "plain" else tone, headline, why, status, facts, details
    )


def main_reason(assessment: AssessmentView) -> str:
    """The one thing that most accounts for the promotion status."""
    promotion, test = assessment.promotion, assessment.independent_quality.blind_test
    if assessment.resource_gate.breach.gate == "neighbours":
        return _SILENT_NEIGHBOUR.lower()
    if assessment.outcome != "complete":
        return _ENDINGS.get(assessment.outcome, "the outcome is not stated")
    if promotion.status != "promotable":
        return advice.weightiest_reason(assessment)
    if promotion.winner and test:
        return f"it won its blind test against {test.control.arm}"
    return f"it met every requirement of the {promotion.policy or 'default'} policy"


def why_unsized(assessment: AssessmentView) -> str | None:
    """How the last launch of a search ended, if that is why the search did."""
    is_cut_short = assessment.capacity and not assessment.capacity.finished and assessment.outcome != "complete"
    how = "stopped, as when --budget is spent" if assessment.outcome == "interrupted" else assessment.outcome
    return f"the last launch was {how}: {assessment.outcome_reason}" if is_cut_short else None


def _verdict_so_far(run: RunView) -> VerdictSummary:
    if run.state == "sealed":
        return VerdictSummary("unreadable", "bad", "The assessment cannot be read", "`campaign verify` says more")
    if run.state == "cut-off":
        return VerdictSummary("cut-off", "warn", "Cut off before its verdict", "`campaign recover` seals it")
    stop = run.progress.stop
    if stop and stop.cause == "neighbour":
        return VerdictSummary("running", "bad", _SILENT_NEIGHBOUR, stop.message)
    if stop and stop.is_for_memory:
        return VerdictSummary("running", "bad", "Stopping at a memory limit", stop.message)
    return VerdictSummary("running", "live", "Running", _activity_in(run.progress))


def _activity_in(progress: RunProgress) -> str:
    reading = progress.latest
    case_id = reading.get("case_id")
    by_phase = UNLOGGED_PHASES | {
        "cold": "the cold request",
        "warm": f"speaking {case_id}" if case_id else "between two cases",
        "trial": f"the {or_unknown(case_id)} trial",
        "load": f"under load: {or_unknown(case_id)}",
        "size": f"trying {or_unknown(case_id)}",
        "teardown": progress.stopping,
    }
    return by_phase.get(reading.get("phase") or "", progress.starting)


def key_figures(run: RunView) -> Iterator[KeyFigure]:
    """The few figures under the headline, the count of cases first."""
    progress, assessment = run.progress, run.assessment
    if assessment and assessment.capacity:
        yield from _key_capacities(assessment.capacity)
        return
    if assessment:
        yield KeyFigure("Cases", assessment.cases_succeeded, "succeeded")
    else:
        note = f"ended, {progress.failed} failed" if progress.failed else "ended"
        yield KeyFigure("Cases", f"{progress.finished} of {or_unknown(run.arm.cases)}", note)
        yield KeyFigure("Elapsed", clock(run.series.end_s), "since the baseline")
    line = gates_of(run)[0]
    if run.state == "running" and line.worst is not None:
        yield KeyFigure(f"{line.title} now", amount(figure_in(progress.latest, line.gate), line.gate), "latest reading")
    yield KeyFigure(line.title, line.worst_words, f"{'lowest' if line.gate.is_floor else 'peak'}, {line.limit_words}")
    if assessment:
        yield from _key_timings(assessment)


def _key_capacities(capacity: CapacityView) -> Iterator[KeyFigure]:
    def figure(name: str) -> str:
        return formatted(getattr(capacity, name), "at least {:,}" if name in capacity.at_least else "{:,}")

    yield KeyFigure("Search", counted(len(capacity.probes), "probe"), "in place of the cases")
    yield KeyFigure("Characters", figure("text_characters"), "with punctuation or without")
    yield KeyFigure("Listeners", figure("listeners"), "at once, at that length")
    yield KeyFigure("Memory", amount(capacity.memory_bytes, SERVER), "the server's peak for both")


def _key_timings(assessment: AssessmentView) -> Iterator[KeyFigure]:
    where = ", on a busy host" if assessment.host_contention.warm_busy else ""
    for timing in (PLAYBACK_START if was_streamed(assessment) else FIRST_AUDIO, RTF):
        spread = timing.spread_in(assessment.performance.warm)
        if spread.median is not None:
            yield KeyFigure(timing.label, timing.show(spread.median), f"median, p95 {timing.show(spread.p95)}{where}")


def failures_of(run: RunView) -> FailureSummary:
    """The first hundred requests that failed, and the cases that were never sent."""
    sent, never_sent = [], []
    for case in run.failures():
        if case.failure and case.failure.kind != "not_run":
            sent.append(case)
        elif case.phase != "cold":
            never_sent.append(case)
    return FailureSummary(sent[:_MOST_FAILURES], len(sent[_MOST_FAILURES:]), never_sent)


def list_note(assessment: AssessmentView) -> str:
    """For a list of runs, beside the status: that it is superseded, or the policy and the gates not in force."""
    if assessment.superseded:
        return assessment.superseded
    if assessment.capacity:
        return f"sized: {assessment.capacity.summary}"
    policy = assessment.promotion.policy
    idle = [
        f"{GATES[result.name].label} {_IDLE_GATE[result.status]}"
        for result in assessment.resource_gate.gates
        if result.name in GATES and result.status in _IDLE_GATE
    ]
    return ", ".join([f"{policy} policy", *idle] if policy else idle)


def promotion_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """What the headline and the outcome leave unsaid: other reasons, the next steps, and the verdict's limits."""
    promotion, remedy = assessment.promotion, assessment.bounded_remedy_observation
    if assessment.superseded:
        yield Fact("Superseded", assessment.superseded, promotion.status if assessment.is_overturned else None)
    yield from advice.when_it_went_wrong(assessment)
    is_headlined = not (assessment.is_overturned or assessment.capacity)
    said = f"{main_reason(assessment)}; {assessment.outcome_reason}" if is_headlined else ""
    for blocker in promotion.blockers:
        is_a_step = promotion.status != "rejected" and "; " in blocker
        if not (is_a_step or blocker in said):
            yield Fact("Because" if promotion.status == "rejected" else "Blocked by", blocker)
    yield from (Fact("Next", step) for step in advice.next_steps(assessment, said))
    if remedy.reason and remedy.possible_lower_explicit_value is None:
        yield Fact("Remedy", f"none: {remedy.reason}")
    yield from (Fact("Not judged", entry) for entry in advice.not_judged(assessment))
    yield from (Fact("Caveat", caveat) for caveat in advice.caveats_of(assessment))


def overrides_of(assessment: AssessmentView) -> list[str]:
    """What `--set` changed. It is all that tells a sweep's runs apart, as they share an arm's name."""
    return [
        f"{key} is removed" if value is None else f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in assessment.declared.overrides.items()
    ]


def origin_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """What was run, beyond the arm's name."""
    if (policy := assessment.promotion.policy) not in (None, "default"):
        yield Fact("Policy", str(policy))
    for override in overrides_of(assessment):
        yield Fact("Overridden", override)
    if parent := assessment.declared.parent_run:
        yield Fact("Parent run", f"{parent}, as the arm declares")
    if sha256 := assessment.fingerprint_sha256:
        files, packages = or_unknown(assessment.fingerprint.files), or_unknown(assessment.fingerprint.packages)
        yield Fact("Served", f"fingerprint {sha256[:12]}, of {files} file(s) and {packages} package(s)")
    if (image := assessment.fingerprint.image).id:
        yield Fact("Image", f"{image.name}, {image.id}")


def closing_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """What came before this assessment, and what it could not observe."""
    attempts, previous = assessment.earlier_attempts, assessment.previous_assessment
    for each in assessment.resource_gate.neighbours:
        latencies = (each.first_latency_ms, each.median_latency_ms, each.max_latency_ms)
        first, usual, worst = (formatted(latency, "{:,.1f} ms") for latency in latencies)
        words = f"{each.name} answered in {first} at first, {usual} as a rule and {worst} at worst"
        yield Fact("Neighbour", each.name if each.first_latency_ms is None else words, each.status)
    if same := [attempt for attempt in attempts if not attempt.differences]:
        yield Fact("Attempts", _same_attempts(same))
    for attempt in _near_attempts(attempts):
        differences = ", ".join(attempt.differences)
        yield Fact("Attempts", f"{attempt.run_id} was {attempt.promotion}; what differs: {differences}")
    if previous.file:
        yield Fact("Supersedes", f"{previous.file}, SHA-256 {or_unknown(previous.sha256)[:12]}")
    for limitation in assessment.limitations:
        yield Fact("Note", limitation)


def _same_attempts(attempts: list[AttemptView]) -> str:
    outcomes = Counter(attempt.outcome for attempt in attempts)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    words = f"{counted(len(attempts), 'earlier run')} of this configuration: {tally}"
    if rejected := [attempt for attempt in attempts if attempt.promotion == "rejected"]:
        last = rejected[-1]
        reason = f" ({last.stop_reason})" if last.stop_reason else ""
        words += f"; {len(rejected)} rejected, last {last.run_id}{reason}"
    return words


def _near_attempts(attempts: list[AttemptView]) -> list[AttemptView]:
    """Earlier runs that differ from this one: for each way of differing, the last rejection or else the last run."""
    rejections_last = sorted(attempts, key=lambda attempt: attempt.promotion == "rejected")
    by_difference = {tuple(attempt.differences): attempt for attempt in rejections_last if attempt.differences}
    return list(by_difference.values())[-_MOST_NEAR_ATTEMPTS:]


def identity_of(run: RunView) -> dict[str, str]:
    """What was run, where and when, by label. Only what is known."""
    signed = run.assessment or AssessmentView()
    host = signed.host if run.assessment else run.runtime.host
    hashed = run.assessment or run.arm
    cores = f"{host.cores} cores" if host.cores else None
    memory = f"{round_size(host.memory_bytes)} of memory" if host.memory_bytes else None
    started = signed.started_at_utc or run.runtime.started_at
    identity = {
        "Run": run.run_id,
        "Started": started and moment(started),
        "Assessed": signed.assessed_at_utc and moment(signed.assessed_at_utc),
        "Host": ", ".join(filter(None, (host.system, host.machine, host.processor, cores, memory))),
        "Declared by its author": signed.declared.description or run.arm.description,
        "Configuration SHA-256": hashed.resolved_tts_configuration_sha256,
        "Corpus SHA-256": hashed.corpus_sha256,
    }
    return {label: words for label, words in identity.items() if words}
