"""A trace that a user names: ours, or another tool's with the same keys."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import ValidationError

from campaign.evidence.bundle import open_bundle
from campaign.evidence.reader import read_rows
from campaign.evidence.records import TRACE, TraceRow
from campaign.evidence.runs import find_run, is_zip
from campaign.support.errors import CampaignError, faults_of
from campaign.support.files import numbered_lines, opening_of, read_text
from campaign.support.validation import describe, json_lines_slip, json_values
from monitors.gates import GATES
from monitors.sizes import MIB

_FIGURES = ("swap_used_bytes", *(gate.figure for gate in GATES.values()))
_FLAG = re.compile(rf'"({"|".join(_FIGURES)})"\s*:\s*(true|false)')  # pydantic would read these as 1 and 0
_DOCUMENT = r'\s*(\[|\{\s*\n|\{\s*"rows"\s*:\s*\[\s*\{)'
_SHAPE = 'a trace is JSON, with rows like {"swap_used_bytes": 0, "free_percentage": 40}'
_LARGEST_DOCUMENT_BYTES = 64 * MIB


def read_named_trace(reference: str, runs_dir: Path, warn: Callable[[str], None]) -> Iterator[TraceRow]:
    """The rows of a trace file, or of a run's trace."""
    path = Path(reference)
    is_a_path = path.suffix.lower() == ".jsonl" or ("/" in reference and os.path.exists(path))
    if not is_a_path:
        path = find_run(reference, runs_dir)
    if is_zip(path):
        with open_bundle(path) as bundle:
            yield from read_rows(bundle, TRACE, TraceRow, {})
    else:
        yield from read_trace(path / TRACE if os.path.isdir(path) else path, warn)


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    """Each row, with its line number. JSON Lines is read a line at a time; an array or indented rows, whole."""
    if os.path.isfile(path) and re.match(_DOCUMENT, opening_of(path)):  # a pipe can be read only once
        text = read_text(path, limit_bytes=_LARGEST_DOCUMENT_BYTES)
        with faults_of(str(path)):
            yield from ((line, json.dumps(row) + "\n") for line, row in json_values(text, holder="rows"))
    else:
        yield from ((number, line) for number, line in numbered_lines(path) if line.strip())


def read_trace(path: Path, warn: Callable[[str], None]) -> Iterator[TraceRow]:
    """The trace's rows. A bad one raises CampaignError with its line, but a torn last one only calls `warn`."""
    baseline: int | None = None
    has_figures = False
    for number, line in _rows(path):
        place = f"{path}, line {number}"
        if flag := _FLAG.search(line):
            raise CampaignError(f"{place}: {flag[1]}: should be a number, not {flag[2]}")
        try:
            row = TraceRow.model_validate_json(line)
        except ValidationError as error:
            is_json = error.errors()[0]["type"] not in ("json_invalid", "model_type")
            if not is_json and has_figures and not line.endswith("\n"):
                warn(f"{place}: the last row is cut short, and was left out")
                break
            words = describe(error) if is_json else f"should be one JSON object; {json_lines_slip(line) or _SHAPE}"
            raise CampaignError(f"{place}: {words}") from None
        if row.swap_used_bytes is not None and row.swap_growth_bytes is not None:
            implied = row.swap_used_bytes - row.swap_growth_bytes
            if baseline not in (None, implied):
                raise CampaignError(f"{place}: swap used less growth differs from earlier rows; are two traces joined?")
            baseline = implied
        has_figures = has_figures or any(getattr(row, figure) is not None for figure in _FIGURES)
        yield row
    if not has_figures:
        raise CampaignError(f"{path}: no row has any of {', '.join(_FIGURES)}; is this a resource trace?")
