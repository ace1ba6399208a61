"""The report for a spreadsheet, in CSV. Released columns keep their places, so new ones go at the end."""

import csv
import io
import re
from collections.abc import Sequence

from campaign.views.model.cases import CaseView
from campaign.views.model.run import RunView
from campaign.views.model.speech import Flag, QualityView, RunFlagView, flags_of, run_flags_on
from campaign.views.model.verdict import Custody, verdict_of
from campaign.views.text import printable

# Where the list separator is a semicolon, a spreadsheet starts a cell after each one, quoted or not.
_FORMULA_START = re.compile('(^|;)(?=[\\s"\ufeff]*[-=+@\uff1d\uff0b\uff0d\uff20])')
_FIGURES = (
    *("ttfa_ms", "audible_ttfa_ms", "playback_start_ms", "stall_at_ttfa_ms"),
    *("total_s", "audio_s", "rtf", "server_memory_bytes"),
)
_STREAM_FIGURES = (
    *("leading_silence_ms", "pieces", "stall_count", "longest_stall_ms", "cost_growth"),
    *("first_arrival_ms", "decode_ms_total", "token_audio_s", "token_rtf", "allocator_peak_bytes", "sample_rate"),
)
_COLUMNS = (
    *("run_id", "arm", "outcome", "promotion", "custody"),
    *("request_id", "case_id", "phase", "category", "result", "failure_message", *_FIGURES, "text"),
    *(*_STREAM_FIGURES, "sample_rate_source", "flag_status", "flag_reasons", "policy", "caveats"),
)


def csv_report(runs: Sequence[tuple[RunView, Custody]]) -> str:
    """A row for each request. A run with none to show still gets one."""
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, _COLUMNS)
    writer.writeheader()
    for run, custody in runs:
        about = _run_cells(run, custody)
        quality = run.assessment.independent_quality if run.assessment else QualityView()
        flags = {flag.request_id: flag for flag in flags_of(quality)}
        requests = [
            _case_cells(case, flags.get(case.request_id), run_flags_on(quality, case.case_id, case.phase))
            for case in run.all_requests()
        ]
        for cells in requests or [{}]:
            writer.writerow({column: _as_text(value) for column, value in (about | cells).items()})
    return sheet.getvalue()


def _run_cells(run: RunView, custody: Custody) -> dict[str, object]:
    verdict = verdict_of(run)
    promotion = run.assessment.promotion if run.assessment else None
    return {
        "run_id": run.run_id,
        "arm": run.arm_name,
        "outcome": verdict.status,
        "promotion": verdict.promotion,
        "custody": custody.status,
        "policy": promotion and promotion.policy,
        "caveats": promotion and "; ".join(promotion.caveats),
    }


def _case_cells(case: CaseView, flag: Flag | None, shared: list[RunFlagView]) -> dict[str, object]:
    reasons = [*(flag.reasons if flag else ()), *(f"the run's {each.kind}" for each in shared)]
    return {
        "request_id": case.request_id,
        "case_id": case.case_id,
        "phase": case.phase,
        "category": case.category,
        "result": case.failure.kind if case.failure else "ok",
        "failure_message": case.failure and case.failure.message,
        "text": case.text,
        "sample_rate_source": case.sample_rate_source,
        "flag_status": flag.status if flag else next((each.status for each in shared), None),
        "flag_reasons": "; ".join(reasons),
        **{key: case.figure(key) for key in (*_FIGURES, *_STREAM_FIGURES)},
    }


def _as_text(value: object) -> str:
    """A cell that no spreadsheet takes for a formula."""
    return "" if value is None else _FORMULA_START.sub(r"\1'", printable(value))
