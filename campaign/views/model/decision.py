"""The first screen of a report: the answer, and a row for each candidate."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from campaign.comparison.measures import ERRORS, MEMORY, NATURALNESS, START
from campaign.comparison.model import ComparedConfiguration, Comparison
from campaign.comparison.qualification import WAITING, Candidate, Recommendation
from campaign.comparison.standing import distance_of
from campaign.comparison.upgrade import Upgrade
from campaign.support.privacy import anonymous_text
from campaign.support.validation import first_few
from campaign.views.model import advice, figures
from campaign.views.model.assessment import AssessmentView
from campaign.views.model.figures import Figure
from campaign.views.model.run import RunView
from campaign.views.model.verdict import Custody, VerdictSummary, identity_of, overrides_of, verdict_of
from campaign.views.text import UNKNOWN, Fact, Tone, counted, sentence

Reported = tuple[RunView, Custody]

_MOST_ADVISED = _MOST_NAMED = 4
_TONES: dict[str, Tone] = {"recommended": "good", "waiting": "warn", "none": "bad"}
# Of a comparison's warnings: those that a candidate's row gives already, and those that do not change how it reads.
_SAID_BY_A_ROW = re.compile("whatever these figures show$| has no run here: ")
_BACKGROUND = re.compile("^the (runtimes|gates|fingerprints) differ|those timings are not compared$")


class SweepView(NamedTuple):
    """The sweep that made a report's runs."""

    name: str
    matrix: list[str]  # like `request.body.speed = 1.0, 1.2`
    repeats: int
    repeat_of: Mapping[str, int]  # by run id


@dataclass(frozen=True)
class Report:
    """All that a report is made from."""

    runs: Sequence[Reported]
    comparisons: Sequence[Comparison] = ()
    recommendation: Recommendation | None = None  # None for one run, or where none verifies
    missing: Sequence[tuple[str, str]] = ()  # what has no run here, and why
    upgrades: Sequence[Upgrade] = ()  # each candidate against the baseline
    baseline: Reported | None = None
    sweep: SweepView | None = None
    audio: bool = True
    written_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())

    @property
    def is_of_one_run(self) -> bool:
        """Whether the answer is simply a run's verdict."""
        return len(self.runs) == 1 and not self.recommendation


class Answer(NamedTuple):
    tone: Tone
    headline: str
    reason: str | None
    facts: list[Fact]  # that bear on the reason
    next_steps: list[str]
    not_judged: list[str]
    notes: Sequence[str] = ()


class CandidateRow(NamedTuple):
    """One configuration, with its repeats."""

    name: str
    status: str
    tone: Tone
    reason: str | None
    runs: Sequence[Reported] = ()  # the one that its status comes from is first
    figures: Sequence[Figure] = ()  # none without an assessment
    about: str | None = None
    mark: str | None = None  # recommended, or leading
    best_at: Sequence[str] = ()
    is_overruled: bool = False  # it stands lower than its run's own verdict

    def verdict_on(self, run: RunView, custody: Custody) -> VerdictSummary:
        """The verdict on one of its runs. None is green, or bound for service, while the candidate is held back."""
        summary = verdict_of(run, custody)
        if summary.tone == "bad" or self.tone == "good" or not (self.is_overruled or summary.tone == "good"):
            return summary
        alone = Fact("By itself", summary.headline[:1].lower() + summary.headline[1:])
        facts = (alone, *(fact for fact in summary.facts if fact.label != "Next"))
        headline = f"{sentence(self.status)}: {self.reason}"
        return summary._replace(tone=self.tone, headline=headline, promotion=self.status, facts=facts)


class Decision(NamedTuple):
    answer: Answer
    rows: list[CandidateRow]
    warnings: list[str]  # to be read with the table
    background: list[str]  # to be read with the comparison


def decision_of(report: Report) -> Decision:
    rows = list(_rows(report))
    warnings = (warning for comparison in report.comparisons for warning in comparison.warnings)
    unsaid = [warning for warning in warnings if not _SAID_BY_A_ROW.search(warning)]
    background = list(filter(_BACKGROUND.search, unsaid))
    return Decision(_answer(report, rows), rows, [each for each in unsaid if each not in background], background)


def _answer(report: Report, rows: list[CandidateRow]) -> Answer:
    if report.recommendation:
        return _recommended(report.recommendation, rows, has_baseline=bool(report.baseline))
    if report.is_of_one_run:
        return _verdict_on(*report.runs[0])
    steps = [step for _, custody in report.runs if (step := custody.next_step)]
    reason = "Only the cases of a run that verifies, with its evidence, can be weighed; each row has its own verdict"
    return Answer("warn", "No recommendation", reason, [], list(dict.fromkeys(steps)), [])


def _verdict_on(run: RunView, custody: Custody) -> Answer:
    summary = verdict_of(run, custody)
    lists: dict[str, list[str]] = {"Next": [], "Not judged": [], "Caveat": []}
    facts = []
    if run.assessment and not run.assessment.capacity:
        facts.append(Fact("Outcome", f"{summary.status}: {run.assessment.cases_succeeded} succeeded"))
    for fact in summary.facts:
        if fact.label in lists:
            lists[fact.label].append(fact.words)
        else:
            facts.append(fact)
    reason = summary.why and sentence(summary.why)
    return Answer(summary.tone, summary.headline, reason, facts, lists["Next"], lists["Not judged"], lists["Caveat"])


def _recommended(recommendation: Recommendation, rows: list[CandidateRow], *, has_baseline: bool) -> Answer:
    """The recommendation, with the steps and the limits of the run that it names, or else of every candidate."""
    chosen = [row for row in rows if row.mark]
    if any(not row.runs or row.runs[0][0].run_id != recommendation.run_id for row in chosen):
        reason = f"the run of {chosen[0].name}, which would have been chosen, does not verify here"
        return Answer("bad", "No recommendation", reason, [], ["run it again, or ask for an intact copy"], [])
    if overturned := next((row for row in chosen if row.tone == "bad"), None):
        reason = f"{overturned.name} would have been chosen, but {overturned.reason}"
        return Answer("bad", "No recommendation", reason, [], ["`campaign qualify ARM...` decides afresh"], [])
    notes = list(recommendation.notes)
    facts = [Fact("Winner", f"{row.name}: {row.reason}") for row in chosen if row.tone == "good" and row.reason]
    if doubted := [row.name for row in rows if row.runs and not row.runs[0][1].upholds_the_verdict]:
        facts.append(Fact("Left out", f"not verified, and so not weighed: {first_few(doubted, _MOST_NAMED)}"))
    if unrun := [row.name for row in rows if not row.runs and row.name not in recommendation.reason]:
        facts.append(Fact("Left out", f"no run, and so not weighed: {first_few(unrun, _MOST_NAMED)}"))
    upheld = [row for row in rows if row.runs and row.runs[0][1].upholds_the_verdict and row.status != "sized"]
    advised = [row for row in upheld if row.mark or row.name in recommendation.awaited] or upheld
    about = {row.name: run.assessment for row in advised for run, _ in row.runs[:1] if run.assessment}
    steps = _attributed(
        {row.name: _steps_for(row, about[row.name], recommendation.reason, has_baseline) for row in advised}
    )
    if len(steps) > _MOST_ADVISED:
        steps[_MOST_ADVISED:] = [f"and {counted(len(steps) - _MOST_ADVISED, 'more step')}, under each run below"]
    unjudged = _attributed({name: advice.not_judged(each) for name, each in about.items()})
    notes += [caveat for row in chosen for caveat in advice.caveats_of(about[row.name])]
    reason = recommendation.reason
    if not all(row.runs for row in rows):  # a refusal is in words for the terminal, which may name this machine
        reason = anonymous_text(reason)
    return Answer(_TONES[recommendation.status], recommendation.headline, reason, facts, steps, unjudged, notes)


def _steps_for(row: CandidateRow, assessment: AssessmentView, said: str, has_baseline: bool) -> list[str]:
    """A promotable run goes into service only if it is the answer."""
    if row.status == "ruled out":
        first = "keep the baseline in service, or mend what got worse" if has_baseline else "mend what ruled it out"
        return [f"{first} and qualify the arm again"]
    if row.status == "waiting":
        return [f"{row.reason}; qualify it again"]
    return [] if row.status == "promotable" and row.mark != "recommended" else advice.next_steps(assessment, said)


def _attributed(by_name: Mapping[str, list[str]]) -> list[str]:
    """Each sentence once, after the names that it is about, unless that is all of them."""
    said = dict.fromkeys(words for sentences in by_name.values() for words in sentences)
    holders = {words: [name for name, own in by_name.items() if words in own] for words in said}
    return [
        words if len(who) == len(by_name) else f"{first_few(who, _MOST_NAMED)}: {words}"
        for words, who in holders.items()
    ]


def _rows(report: Report) -> Iterator[CandidateRow]:
    """The recommendation's candidates in its order, then every other run, and then what has no run."""
    upheld = {run.run_id: (run, custody) for run, custody in report.runs if custody.upholds_the_verdict}
    weighed: set[str | None] = set()
    if recommendation := report.recommendation:
        marks = {recommendation.leading: "leading", recommendation.arm: "recommended"}
        for candidate in sorted(recommendation.candidates, key=lambda each: (each.arm not in marks, *_rank(each))):
            ids = sorted(candidate.run_ids, key=lambda run_id: run_id != candidate.run_id)
            runs = [upheld[run_id] for run_id in ids if run_id in upheld]
            weighed.update(ids)
            yield _weighed_row(candidate, runs, report)._replace(mark=marks.get(candidate.arm))
    for run, custody in report.runs:
        if not (custody.upholds_the_verdict and run.run_id in weighed):
            yield _row(run.arm_name, [(run, custody)], report)
    yield from (CandidateRow(name, "no run", "bad", why) for name, why in report.missing)


def _rank(candidate: Candidate) -> tuple[float, ...]:
    """Nearest to service first, and then by speech, by latency and by memory."""
    known = {key: figure for key, figure in candidate.figures.items() if figure is not None}
    costs = (known.get(measure.key, math.inf) for measure in (ERRORS, START, MEMORY))
    return distance_of(candidate.standing), -known.get(NATURALNESS.key, 0), *costs


def _weighed_row(candidate: Candidate, runs: list[Reported], report: Report) -> CandidateRow:
    """A candidate stands lower than its run's verdict if, say, it is worse than the baseline."""
    tone: Tone = "warn" if candidate.standing in WAITING else "bad"
    reason = candidate.reason and anonymous_text(candidate.reason)
    if not runs:
        return CandidateRow(candidate.arm, "no run", tone, reason)
    row = _row(candidate.arm, runs, report)._replace(best_at=candidate.best_at)
    signed = runs[0][0].assessment
    is_overruled = signed and signed.outcome == "complete" and candidate.reason not in signed.promotion.blockers
    if reason and is_overruled and row.tone != "bad":
        status = "waiting" if tone == "warn" else "ruled out"
        return row._replace(status=status, tone=tone, reason=reason, is_overruled=True)
    return row._replace(reason=signed.superseded) if signed and signed.is_overturned else row


def _row(name: str, runs: list[Reported], report: Report) -> CandidateRow:
    run, custody = runs[0]
    summary = verdict_of(run, custody)
    row = CandidateRow(name, summary.promotion or UNKNOWN, summary.tone, summary.headline.split(": ", 1)[-1], runs)
    if (signed := run.assessment) is None:
        return row
    measured = figures.figures_of(signed, _compared(runs, report), _upheld(report.runs))
    row = row._replace(figures=measured, about=", ".join(overrides_of(signed)) or signed.declared.description)
    if not (custody.upholds_the_verdict or signed.is_overturned or report.is_of_one_run):
        unranked = [figure._replace(is_ranked=False) for figure in measured]
        return row._replace(status=custody.status, reason=f"it claims to be {row.status}", figures=unranked)
    if summary.status == "sized":
        return row._replace(status="sized", reason=None)
    if row.status == "promotable" and row.tone != "good":
        return row._replace(status=custody.status, reason=None)
    return row._replace(reason=None) if row.tone == "good" and not signed.promotion.winner else row


def _compared(runs: list[Reported], report: Report) -> ComparedConfiguration | None:
    ids = {run.run_id for run, custody in runs if custody.upholds_the_verdict}
    entries = (entry for comparison in report.comparisons for entry in comparison.configurations)
    return next((entry for entry in entries if {run.run_id for run in entry.runs} == ids), None)


def _upheld(runs: Sequence[Reported]) -> Iterator[AssessmentView]:
    return (run.assessment for run, custody in runs if run.assessment and custody.upholds_the_verdict)


def occasion_of(report: Report, decision: Decision) -> tuple[str, list[str]]:
    """What the report is about, and then how much was run, where and when."""
    subject = f"Sweep {report.sweep.name}" if report.sweep else ", ".join(row.name for row in decision.rows)
    signed = [run.assessment for run, _ in report.runs if run.assessment]
    identities = [identity_of(run) for run, _ in report.runs]
    sizes = sorted({each.tts.expected_warm_cases for each in signed if each.tts.expected_warm_cases})
    texts = sizes and ("" if len(sizes) == 1 else f"{sizes[0]:,} to ") + counted(sizes[-1], "text")
    hosts = {identity["Host"] for identity in identities if "Host" in identity}
    started = max((identity["Started"] for identity in identities if "Started" in identity), default=None)
    where = counted(len(hosts), "kind") + " of host" if len(hosts) > 1 else "".join(hosts)
    return subject, list(filter(None, (texts or None, where, started)))
