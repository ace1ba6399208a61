"""The chunk records that a user names, in a file or a run, and their timing figures."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, open_bundle
from campaign.evidence.reader import read_json_rows
from campaign.evidence.records import CASES
from campaign.evidence.runs import find_run, is_zip
from campaign.speech.chunk_record import ChunkRecord
from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from campaign.support.validation import describe, json_slip_at

_VALUE = re.compile(r"\S")

PlayoutFigures = dict[str, Any]


def recompute_playout(file: Path, runs_dir: Path, sample_rate: int | None) -> PlayoutFigures | list[PlayoutFigures]:
    """The figures of a record, or of each record in a list or a run. `sample_rate` is for those that state none."""
    path = _find(file, runs_dir)
    stored = _read(path)
    if isinstance(stored, list):
        return _figures_of_each(stored, path, sample_rate)
    return _figures(stored, str(path), sample_rate)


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
    text = read_text(path, limit_bytes=LARGEST_DOCUMENT_BYTES)
    decoder = json.JSONDecoder()
    values, at = [], 0
    try:
        while (start := _VALUE.search(text, at)) is not None:
            value, at = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        stop = error.pos if isinstance(error, json.JSONDecodeError) else 0
        slip = json_slip_at(text, stop)
        raise CampaignError(f"{path}: not valid JSON: {error}" + (f"; {slip}" if slip else "")) from None
    return values[0] if len(values) == 1 and path.suffix.lower() != ".jsonl" else values


def _figures_of_each(stored: list[Any], path: Path, rate: int | None) -> list[PlayoutFigures]:
    results = [
        _figures(record, f"{path}, record {number}", rate)
        for number, record in enumerate(stored, 1)
        if not _is_untimed(record)
    ]
    if not results:
        raise CampaignError(f"{path}: no record has chunks")
    return results


def _is_untimed(record: Any) -> bool:
    """Whether it is a request of ours that failed or cannot be timed, and so has null for its chunks."""
    return isinstance(record, dict) and "request_id" in record and record.get("chunks") is None


def _figures(stored: Any, place: str, given_rate: int | None) -> PlayoutFigures:
    if not isinstance(stored, dict):
        raise CampaignError(f"""{place}: a record looks like {{"sample_rate": 24000, "chunks": [[t_ms, samples]]}}""")
    try:
        record = ChunkRecord.model_validate(stored)
    except ValidationError as error:
        raise CampaignError(f"{place}: {describe(error)}") from None
    rate = record.stated_rate or given_rate
    if not rate:
        raise CampaignError(f"{place}: it states no sample_rate; pass --sample-rate")
    if given_rate not in (None, rate):
        raise CampaignError(f"{place}: it states a rate of {rate:g} Hz, and --sample-rate says {given_rate}")
    return record.figures(rate)
