"""The report for a pull request, in Markdown, and for a spreadsheet, in CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from campaign.comparison.model import Comparison
from campaign.views.model import playout_words, speech_words, standing
from campaign.views.model import report_summary as summary
from campaign.views.model.case_line import CASE_FIGURES, STREAM_FIGURES, CaseLine
from campaign.views.model.comparison import CHANGE_HEADER, ComparisonView, comparison_view
from campaign.views.model.loose import Loose
from campaign.views.model.phrases import Fact, Table
from campaign.views.model.report_cases import SPEED, categories_of, failures_of
from campaign.views.model.report_facts import RunFacts
from campaign.views.model.report_gates import gates_of
from campaign.views.model.report_summary import Custody
from campaign.views.terminal.output import COMMAND, printable

# No markup, link, mention, issue reference or emoji code can be made of these.
_PLAIN_PROSE = re.compile(
    r"(?!.*(?:www\.|gh-\d))(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[ ,.;%()'=-]|:(?= |\d\d ))*", re.IGNORECASE
)
# Where the list separator is a semicolon, a spreadsheet starts a cell after each one, quoted or not.
_FORMULA_START = re.compile('(^|;)(?=[\\s"\ufeff]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_RUN_COLUMNS = ("run_id", "arm", "outcome", "promotion", "custody")
_CASE_COLUMNS = ("request_id", "case_id", "phase", "category", "result", "failure_message", *CASE_FIGURES, "text")
_LATER_CASE_COLUMNS = (*STREAM_FIGURES, "sample_rate_source", "flag_status", "flag_reasons")
_LATER_RUN_COLUMNS = ("policy", "caveats")


def markdown_report(
    runs: Sequence[tuple[RunFacts, Custody]], *, written_at: str, comparisons: Sequence[Comparison] = ()
) -> str:
    blocks = [block for comparison in comparisons for block in _comparison(comparison_view(comparison))]
    if len(runs) > 1:
        overview = [
            (run.arm_name, verdict.headline, next(summary.tiles_of(run)).value, promotion, custody.status)
            for run, custody in runs
            for verdict in [summary.verdict_of(run)]
            for promotion in [": ".join(filter(None, (verdict.promotion, standing.briefly(run.assessment))))]
        ]
        blocks.append(f"## {len(runs)} runs")
        blocks.append(_table(("Arm", "Verdict", "Cases", "Promotion", "Custody"), overview))
    for run, custody in runs:
        blocks += [
            *_verdict(run, custody),
            *_speed(run),
            *_heard(run.assessment),
            *_failures(run),
            *_custody(run, custody, written_at),
        ]
    return "\n\n".join(blocks) + "\n"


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


def _verdict(run: RunFacts, custody: Custody) -> Iterator[str]:
    verdict = summary.verdict_of(run)
    yield f"## {_text(run.arm_name)}: {verdict.headline.lower()}"
    if custody.tone == "bad":
        yield "> **This run does not verify, so nothing below can be relied on.** See Custody."
    points = [
        ("Outcome", ": ".join(map(_text, filter(None, (verdict.status, verdict.why))))),
        *((tile.label, f"{_text(tile.value)} ({_text(tile.note)})") for tile in summary.tiles_of(run)),
        ("Promotion", ": ".join(map(_text, filter(None, (verdict.promotion, verdict.beside))))),
        *((fact.label, _advice(fact.words)) for fact in verdict.facts),
        ("Custody", custody.status),
    ]
    yield "\n".join(f"- **{label}:** {words}" for label, words in points)
    gates = [(line.title, line.worst_words, line.limit_words, line.status) for line in gates_of(run)]
    yield _table(("Gate", "Worst", "Limit", "Status"), gates)


def _speed(run: RunFacts) -> Iterator[str]:
    if categories := categories_of(run):
        yield "### Latency by category"
        yield f"Medians over the cases that succeeded: {_text(run.assessment['performance']['coverage'])}."
        rows = [(c.name, c.cases, *(f.show(m) for f, m in zip(SPEED, c.medians, strict=True))) for c in categories]
        yield _table(("Category", "Cases", *(figure.label for figure in SPEED)), rows)


def _heard(assessment: Loose) -> Iterator[str]:
    speech = [*speech_words.speech_of(assessment), *speech_words.listening_of(assessment)]
    yield from _part("Playback", playout_words.speed_of(assessment), list(playout_words.playback_of(assessment)))
    yield from _part("Compatibility", None, list(playout_words.server_of(assessment)))
    yield from _part("Load", playout_words.load_table(assessment), list(playout_words.load_of(assessment)))
    yield from _part("Speech", speech_words.error_table(assessment), speech)
    if flags := speech_words.flags_of(assessment):
        rows = [(f.case_id, f.status, "; ".join((*f.reasons, *f.reviews)), f.marked_diff or None) for f in flags]
        yield _table(("Case", "Status", "Reasons", _text(speech_words.DIFF_LEGEND)), rows)


def _part(title: str, table: Table | None, facts: list[Fact]) -> Iterator[str]:
    if table or facts:
        yield f"### {title}"
    if table:
        yield _table([_text(label).replace("|", r"\|") for label in table.header], table.rows)
    if facts:
        said = (": ".join(map(_text, filter(None, (fact.status, fact.words)))) for fact in facts)
        yield "\n".join(f"- **{fact.label}:** {words}" for fact, words in zip(facts, said, strict=True))


def _failures(run: RunFacts) -> Iterator[str]:
    listed, unlisted, never_sent = failures_of(run)
    if listed or never_sent:
        yield "### Failed cases"
    if listed:
        rows = [(case.case_id, case.request_id, case.failure_kind, case.failure_message) for case in listed]
        yield _table(("Case", "Request", "Failure", "Detail"), rows)
    if unlisted:
        yield f"{unlisted} more failed; the assessment lists them all."
    if never_sent:
        yield f"Never sent: {len(never_sent)}, from {_text(never_sent[0].case_id)} on."


def _custody(run: RunFacts, custody: Custody, written_at: str) -> Iterator[str]:
    yield "### Custody"
    yield f"As found on the machine that wrote this report, at {summary.moment(written_at)}. The report is not signed."
    checks = [(name.capitalize(), check["status"], check["detail"]) for name, check in custody.checks.items()]
    yield _table(("Check", "Status", "Detail"), checks)
    if identity := summary.identity_of(run):
        yield "\n".join(f"- **{label}:** {_text(words)}" for label, words in identity.items())


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = ([_text(cell).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _advice(words: str) -> str:
    """A command keeps its own code span."""
    parts = [part for part in COMMAND.split(words) if part.strip()]
    return " ".join(part if COMMAND.fullmatch(part) else _text(part) for part in parts)


def _text(value: object) -> str:
    """Anything but plain prose goes in a code span: a backslash would not stop a forge from linking or mentioning."""
    words = printable(" ".join(("-" if value is None else str(value)).split()))
    if _PLAIN_PROSE.fullmatch(words):
        return words
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    return f"{fence} {words} {fence}" if "`" in words else f"`{words}`"


def csv_report(runs: Sequence[tuple[RunFacts, Custody]]) -> str:
    """A row for each request. A run with none to show still gets one."""
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerow((*_RUN_COLUMNS, *_CASE_COLUMNS, *_LATER_CASE_COLUMNS, *_LATER_RUN_COLUMNS))
    for run, custody in runs:
        verdict = summary.verdict_of(run)
        about = (run.run_id, run.arm_name, verdict.status, verdict.promotion, custody.status)
        promotion, flags = run.assessment["promotion"], {f.request_id: f for f in speech_words.flags_of(run.assessment)}
        beside = (promotion["policy"].text, "; ".join(map(str, promotion["caveats"])))
        cases = [_case_cells(case, flags.get(case.request_id)) for case in run.all_requests()]
        for cells in cases or [(None,) * (len(_CASE_COLUMNS) + len(_LATER_CASE_COLUMNS))]:
            writer.writerow(_cell(cell) for cell in (*about, *cells, *beside))
    return sheet.getvalue()


def _case_cells(case: CaseLine, flag: speech_words.Flag | None) -> tuple[object, ...]:
    about = (case.request_id, case.case_id, case.phase, case.category, case.failure_kind or "ok", case.failure_message)
    first, later = ([case.figures[figure] for figure in figures] for figures in (CASE_FIGURES, STREAM_FIGURES))
    flagged = (flag.status, "; ".join(flag.reasons)) if flag else (None, None)
    return (*about, *first, case.text, *later, case.rate_source, *flagged)


def _cell(value: object) -> str:
    return "" if value is None else _FORMULA_START.sub(r"\1'", printable(value))
