"""`playout`."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from campaign.cli.output import Output
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, open_bundle
from campaign.evidence.reader import read_json_rows
from campaign.evidence.records import CASES
from campaign.evidence.runs import find_run, is_zip
from campaign.speech.chunk_record import ChunkRecord
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, read_text
from campaign.support.validation import describe, json_slip_at
from campaign.views.terminal.output import Screen

_VALUE = re.compile(r"\S")
_COLUMNS = {  # in a table of several records
    "ttfa_ms": "TTFA ms",
    "playback_start_ms": "start ms",
    "stall_count": "stalls",
    "stall_at_ttfa_ms": "stalled ms",
    "rtf": "RTF",
}


def show_playout(file: Path, runs_dir: Path, sample_rate: int | None, output: Output) -> None:
    out, path = output.out, _find(file, runs_dir)
    stored = _read(path)
    if isinstance(stored, list):
        _show_several(out, _figures_of_each(stored, path, sample_rate), as_json=output.as_json)
        return
    figures = _figures(stored, str(path), sample_rate)
    if output.as_json:
        out.write(pretty_json(figures))
    else:
        out.table(("Figure", "value"), [(key, _shown(value)) for key, value in figures.items() if value is not None])


def _find(path: Path, runs_dir: Path) -> Path:
    """A record's file, a run's cases.jsonl, or a run's zip."""
    if not os.path.exists(path) and len(path.parts) == 1 and path.suffix.lower() not in (".json", ".jsonl", ".zip"):
        path = find_run(str(path), runs_dir)
    return path / CASES if os.path.isdir(path) else path


def _read(path: Path) -> Any:
    """One JSON value, or the values of several lines as a list."""
    if is_zip(path):
        with open_bundle(path) as bundle:
            return list(read_json_rows(bundle, CASES))
    text, decoder, values, at = read_text(path, limit_bytes=LARGEST_DOCUMENT_BYTES), json.JSONDecoder(), [], 0
    try:
        while (start := _VALUE.search(text, at)) is not None:
            value, at = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        stop = error.pos if isinstance(error, json.JSONDecodeError) else 0
        slip = json_slip_at(text, stop)
        raise CampaignError(f"{path}: not valid JSON: {error}" + (f"; {slip}" if slip else "")) from None
    return values[0] if len(values) == 1 and path.suffix.lower() != ".jsonl" else values


def _figures_of_each(stored: list[Any], path: Path, rate: int | None) -> list[dict[str, Any]]:
    """A request of ours that failed, or that cannot be timed, has null for its chunks."""
    results = [
        _figures(record, f"{path}, record {number}", rate)
        for number, record in enumerate(stored, 1)
        if not (isinstance(record, dict) and "request_id" in record and record.get("chunks") is None)
    ]
    if not results:
        raise CampaignError(f"{path}: no record has chunks")
    return results


def _figures(stored: Any, place: str, given_rate: int | None) -> dict[str, Any]:
    if not isinstance(stored, dict):
        raise CampaignError(f"""{place}: a record looks like {{"sample_rate": 24000, "chunks": [[t_ms, samples]]}}""")
    try:
        record = ChunkRecord.model_validate(stored)
    except ValidationError as error:
        raise CampaignError(f"{place}: {describe(error)}") from None
    if not (rate := record.stated_rate or given_rate):
        raise CampaignError(f"{place}: it states no sample_rate; pass --sample-rate")
    if given_rate not in (None, rate):
        raise CampaignError(f"{place}: it states a rate of {rate:g} Hz, and --sample-rate says {given_rate}")
    return record.figures(rate)


def _show_several(out: Screen, results: list[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        out.write(pretty_json(results))
        return
    rows = [
        (figures.get("name") or figures.get("case_id") or number, *(_shown(figures[key]) for key in _COLUMNS))
        for number, figures in enumerate(results, 1)
    ]
    out.table(("Record", *_COLUMNS.values()), rows)


def _shown(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
