"""The report for a pull request, in Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from campaign.comparison.upgrade import Upgrade
from campaign.support.validation import first_few
from campaign.views.model import advice, capacity, figures, performance, speech, trials, verdict
from campaign.views.model.assessment import AssessmentView
from campaign.views.model.comparison import CHANGE_HEADER, ComparisonView, comparison_view
from campaign.views.model.decision import Answer, Decision, Report, decision_of, occasion_of
from campaign.views.model.gates import gates_of
from campaign.views.model.performance import MAIN_TIMINGS
from campaign.views.model.run import RunView
from campaign.views.model.verdict import Custody, VerdictSummary
from campaign.views.text import COMMAND, UNKNOWN, Fact, TextTable, moment, printable

_MOST_CHANGES = 12
# No markup, link, mention, issue reference or emoji code can be made of these.
_PLAIN_PROSE = re.compile(
    r"(?!.*(?:www\.|gh-\d))(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[ ,.;%()'=-]|:(?= |\d\d[ :]))*", re.IGNORECASE
)


def markdown_report(report: Report) -> str:
    decision = decision_of(report)
    blocks = list(_answer(decision.answer, *occasion_of(report, decision)))
    for upgrade in report.upgrades:
        blocks += _upgrade(upgrade)
    blocks += _candidates(decision)
    if sweep := report.sweep:
        blocks.append(_points([*(Fact("Matrix", axis) for axis in sweep.matrix), Fact("Repeats", str(sweep.repeats))]))
    for comparison in report.comparisons:
        blocks += _comparison(comparison_view(comparison))
    for run, custody, summary in ((*each, row.verdict_on(*each)) for row in decision.rows for each in row.runs):
        blocks += _verdict(run, custody, summary, is_the_answer=report.is_of_one_run)
        if run.assessment:
            blocks += _speed(run.assessment)
            blocks += _findings(run.assessment)
        blocks += _failures(run)
        blocks += _custody(run, custody, report.written_at)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _answer(answer: Answer, subject: str, occasion: list[str]) -> Iterator[str]:
    yield f"# {_text(answer.headline)}"
    yield _advice(answer.reason or "")
    steps = (Fact("Next", step) for step in answer.next_steps)
    unjudged = (Fact("Not judged", words) for words in answer.not_judged)
    notes = (Fact("Caveat", note) for note in answer.notes)
    yield _points([*answer.facts, *steps, *unjudged, *notes, Fact("Of", "; ".join([subject, *occasion]))])


def _upgrade(upgrade: Upgrade) -> Iterator[str]:
    yield f"## {_text(upgrade.arm)}: {_text(upgrade.headline[:1].lower() + upgrade.headline[1:])}"
    changes = [change.words for change in upgrade.changes] or ["nothing that the fingerprint covers"]
    yield _points([Fact("Baseline", upgrade.baseline_run_id), Fact("Changed", first_few(changes, _MOST_CHANGES))])
    yield _table(("Of", "Finding", "Detail"), [(each.topic, each.status, each.words) for each in upgrade.effects])
    yield _text(upgrade.repeats or "")


def _candidates(decision: Decision) -> Iterator[str]:
    rows = [
        (
            f"{row.name} ({row.mark})" if row.mark else row.name,
            ": ".join(filter(None, (row.status, row.reason))),
            *(f"{figure.value} ({figure.note})" if figure.note else figure.value for figure in row.figures),
            *([] if row.figures else [None] * len(figures.HEADER)),
        )
        for row in decision.rows
    ]
    yield _table(("Candidate", "Status", *figures.HEADER), rows)
    yield from (f"> **Warning:** {_text(warning)}" for warning in (*decision.warnings, *decision.background))
    yield figures.LEGEND


def _comparison(view: ComparisonView) -> Iterator[str]:
    for row in view.rows:
        if row.changes:
            yield f"### {_text(row.entry.name)} against {_text(view.comparison.control)}"
            yield _table(CHANGE_HEADER, [change.cells for change in row.changes])
            yield " ".join(row.notes)


def _verdict(run: RunView, custody: Custody, summary: VerdictSummary, *, is_the_answer: bool) -> Iterator[str]:
    headline = "" if is_the_answer else f": {_text(summary.headline[:1].lower() + summary.headline[1:])}"
    yield f"## {_text(run.arm_name)}{headline}"
    points = [
        *(() if is_the_answer else [Fact("Outcome", summary.why or "", summary.status)]),
        *(Fact(figure.label, f"{figure.value} ({figure.note})") for figure in verdict.key_figures(run)),
        Fact("Promotion", summary.promotion or UNKNOWN),
        *(() if is_the_answer else summary.facts),
        *summary.details,
        Fact("Custody", custody.status),
    ]
    yield _points(points)
    gates = [(line.title, line.worst_words, line.limit_words, line.status) for line in gates_of(run)]
    yield _table(("Gate", "Worst", "Limit", "Status"), gates)


def _speed(assessment: AssessmentView) -> Iterator[str]:
    rows = []
    for category in performance.speed_by_category(assessment):
        medians = (timing.show(median) for timing, median in zip(MAIN_TIMINGS, category.medians, strict=True))
        rows.append((category.name, category.cases, *medians))
    if rows:
        yield "### Latency by category"
        yield f"Medians over the cases that succeeded: {_text(assessment.performance.coverage)}."
        yield _table(("Category", "Cases", *(timing.label for timing in MAIN_TIMINGS)), rows)


def _findings(assessment: AssessmentView) -> Iterator[str]:
    quality = assessment.independent_quality
    if sized := assessment.capacity:
        yield from _section("Capacity", capacity.probe_table(sized), capacity.capacity_facts(sized))
    yield from _section("Playback", performance.speed_table(assessment), performance.playback_facts(assessment))
    yield from _section("Compatibility", None, performance.compatibility_facts(assessment))
    yield from _section("Service", None, trials.trial_facts(assessment))
    yield from _section("Load", performance.load_table(assessment), performance.load_facts(assessment))
    heard = [*speech.speech_facts(quality), *speech.listening_facts(quality)]
    yield from _section("Speech", speech.error_table(quality), heard)
    rows = [
        (flag.case_id, flag.status, "; ".join((*flag.reasons, *flag.reviews)), flag.marked_diff or None)
        for flag in speech.flags_of(quality)
    ]
    if rows:
        yield _table(("Case", "Status", "Reasons", _text(speech.DIFF_LEGEND)), rows)


def _section(title: str, table: TextTable | None, facts: Iterable[Fact]) -> Iterator[str]:
    points = _points(facts)
    if table or points:
        yield f"### {title}"
    if table:
        yield _table([_cell(label) for label in table.header], table.rows)
    yield points


def _points(facts: Iterable[Fact]) -> str:
    def point(fact: Fact) -> str:
        return f"- **{fact.label}:** " + ": ".join(filter(None, (_text(fact.status or ""), _advice(fact.words))))

    return "\n".join(map(point, facts))


def _failures(run: RunView) -> Iterator[str]:
    listed, unlisted, never_sent = verdict.failures_of(run)
    if listed or never_sent:
        yield "### Failed cases"
    rows = [(case.case_id, case.request_id, case.failure.kind, case.failure.message) for case in listed if case.failure]
    if rows:
        yield _table(("Case", "Request", "Failure", "Detail"), rows)
    if unlisted:
        yield f"{unlisted} more failed; the assessment lists them all."
    if never_sent:
        yield f"Never sent: {len(never_sent)}, from {_text(never_sent[0].case_id)} on."
    if lines := advice.log_excerpt(run):
        yield "### Server output"
        yield "\n".join(f"    {printable(line)}" for line in lines)


def _custody(run: RunView, custody: Custody, written_at: str) -> Iterator[str]:
    yield "### Custody"
    yield f"As found on the machine that wrote this report, at {moment(written_at)}. The report is not signed."
    checks = [(name.capitalize(), check.status, check.detail) for name, check in custody.checks.items()]
    yield _table(("Check", "Status", "Detail"), checks)
    if identity := verdict.identity_of(run):
        yield "\n".join(f"- **{label}:** {_text(words)}" for label, words in identity.items())


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table whose header is already Markdown, and whose cells are not."""
    cells = ([_cell(value) for value in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _cell(value: object) -> str:
    return _text(value).replace("|", r"\|")


def _advice(words: str) -> str:
    """Text in which a command keeps its own code span."""
    parts = [part for part in COMMAND.split(words) if part.strip()]
    return " ".join(part if COMMAND.fullmatch(part) else _text(part) for part in parts)


def _text(value: object) -> str:
    """Escapes a value. All but plain prose goes in a code span, as a forge links and mentions despite a backslash."""
    words = printable(" ".join(("-" if value is None else str(value)).split()))
    if _PLAIN_PROSE.fullmatch(words):
        return words
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    return f"{fence} {words} {fence}" if "`" in words else f"`{words}`"
