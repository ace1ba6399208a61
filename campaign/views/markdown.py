"""The report for a pull request, in Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from campaign.comparison.model import Comparison
from campaign.views.model import capacity, performance, speech, trials, verdict
from campaign.views.model.assessment import AssessmentView
from campaign.views.model.comparison import CHANGE_HEADER, ComparisonView, comparison_view
from campaign.views.model.gates import gates_of
from campaign.views.model.performance import MAIN_TIMINGS
from campaign.views.model.run import RunView
from campaign.views.model.verdict import Custody
from campaign.views.text import COMMAND, Fact, TextTable, moment, printable

# No markup, link, mention, issue reference or emoji code can be made of these.
_PLAIN_PROSE = re.compile(
    r"(?!.*(?:www\.|gh-\d))(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[ ,.;%()'=-]|:(?= |\d\d ))*", re.IGNORECASE
)


def markdown_report(
    runs: Sequence[tuple[RunView, Custody]], *, written_at: str, comparisons: Sequence[Comparison] = ()
) -> str:
    blocks = [block for comparison in comparisons for block in _comparison(comparison_view(comparison))]
    if len(runs) > 1:
        blocks.append(f"## {len(runs)} runs")
        overview = [_overview_row(run, custody) for run, custody in runs]
        blocks.append(_table(("Arm", "Verdict", "Cases", "Promotion", "Custody"), overview))
    for run, custody in runs:
        blocks += _verdict(run, custody)
        if run.assessment:
            blocks += _speed(run.assessment)
            blocks += _findings(run.assessment)
        blocks += _failures(run)
        blocks += _custody(run, custody, written_at)
    return "\n\n".join(blocks) + "\n"


def _overview_row(run: RunView, custody: Custody) -> tuple[str, ...]:
    summary = verdict.verdict_of(run)
    note = verdict.list_note(run.assessment) if run.assessment else None
    promotion = ": ".join(filter(None, (summary.promotion, note)))
    return run.arm_name, summary.headline, next(verdict.key_figures(run)).value, promotion, custody.status


def _comparison(view: ComparisonView) -> Iterator[str]:
    yield "## Comparison"
    yield from (f"> **Warning:** {_text(warning)}" for warning in view.comparison.warnings)
    yield _table(view.header, [row.cells for row in view.rows])
    yield " ".join((view.legend, *(f"Note: {_text(caveat)}." for caveat in view.caveats)))
    if stops := [f"- Not ranked: {_text(row.entry.name)}, {_text(words)}" for row in view.rows for words in row.stops]:
        yield "\n".join(stops)
    for row in view.rows:
        if row.changes:
            yield f"### {_text(row.entry.name)} against {_text(view.comparison.control)}"
            yield _table(CHANGE_HEADER, [change.cells for change in row.changes])
            yield " ".join(row.notes)


def _verdict(run: RunView, custody: Custody) -> Iterator[str]:
    summary = verdict.verdict_of(run)
    yield f"## {_text(run.arm_name)}: {_text(summary.headline[:1].lower() + summary.headline[1:])}"
    if custody.tone == "bad":
        yield "> **This run does not verify, so nothing below can be relied on.** See Custody."
    points = [
        ("Outcome", _joined(summary.status, summary.why)),
        *((figure.label, f"{_text(figure.value)} ({_text(figure.note)})") for figure in verdict.key_figures(run)),
        ("Promotion", _joined(summary.promotion, summary.beside)),
        *((fact.label, _advice(fact.words)) for fact in summary.facts),
        ("Custody", custody.status),
    ]
    yield "\n".join(f"- **{label}:** {words}" for label, words in points)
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
    points = [f"- **{fact.label}:** {_joined(fact.status, fact.words)}" for fact in facts]
    if table or points:
        yield f"### {title}"
    if table:
        yield _table([_cell(label) for label in table.header], table.rows)
    if points:
        yield "\n".join(points)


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


def _joined(status: str | None, words: str | None) -> str:
    """Like `fail: why`, or whichever of the two there is."""
    return ": ".join(_text(part) for part in (status, words) if part)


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
