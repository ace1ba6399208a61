"""The one reader of a run's files.

`read_evidence` and `read_document` are strict, and serve whatever judges or verifies. `Tail` and `peek_json` serve the
views: they follow a run that is still being written, and pass over what a stranger's folder lacks or gets wrong.
No file of rows is ever held whole.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from campaign.arms.frozen import FrozenArm
from campaign.corpora.corpus import parse_corpus
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, Bundle, RunFiles, UnreadableEvidence
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.load import AnyLoadRow, LoadRow
from campaign.evidence.probes import ModelLists, StreamingProbe
from campaign.evidence.records import CaseRow, Ending, Evidence, GuardEvent, Runtime, TraceRow, previous, steps_among
from campaign.evidence.samples import KeptSample
from campaign.evidence.sizing import ProbeRow
from campaign.evidence.sound import SoundRow
from campaign.evidence.steps import Listening, Transcripts
from campaign.evidence.trials import TrialRow
from campaign.support.validation import describe, json_object

Model = TypeVar("Model", bound=BaseModel)
Row = TypeVar("Row")

_BLOCK_BYTES = 2**16
_LOG_END_BYTES = 8192
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def read_evidence(bundle: Bundle, sha256: dict[str, str]) -> Evidence:
    """Everything that a verdict rests on. `sha256` has each file's hash, which the long files must still match."""
    damaged: dict[str, int] = {}
    corpus_lines = (line.decode(errors="replace") for line in _lines(bundle, records.CORPUS))
    has_load = records.LOAD in bundle.names
    steps = steps_among(bundle.names)
    earlier = previous(steps[-1], records.ASSESSMENT) if steps else None
    return Evidence(
        arm=read_document(bundle, records.ARM, FrozenArm),
        corpus=parse_corpus(enumerate(corpus_lines, 1), records.CORPUS),
        runtime=read_document(bundle, records.RUNTIME, Runtime),
        guard=list(read_rows(bundle, records.GUARD, GuardEvent, damaged)),
        cases=list(read_rows(bundle, records.CASES, CaseRow, damaged)),
        ending=read_document(bundle, records.ENDING, Ending),
        trace=_StoredRows(bundle, records.TRACE, TraceRow.model_validate_json, sha256, damaged),
        sha256=sha256,
        damaged_rows=damaged,
        model_lists=_read_if_present(bundle, records.ATTESTATION, ModelLists),
        probe=_read_if_present(bundle, records.PROBE, StreamingProbe),
        fingerprint=_read_if_present(bundle, records.FINGERPRINT, Fingerprint),
        load=_StoredRows(bundle, records.LOAD, _load_row, sha256, damaged) if has_load else (),
        trials=[row.root for row in _rows_if_present(bundle, records.TRIALS, TrialRow, damaged)],
        samples=_rows_if_present(bundle, records.SAMPLES, KeptSample, damaged),
        size_probes=_rows_if_present(bundle, records.SIZE, ProbeRow, damaged),
        sound=_rows_if_present(bundle, records.SOUND, SoundRow, damaged),
        steps=[_read_step(bundle, step) for step in steps],
        previous_assessment=FileRecord(file=earlier, sha256=bundle.sha256(earlier)) if earlier else None,
    )


class _StoredRows(Generic[Row]):
    """The rows of a file too long to hold. Each pass reads it afresh, and fails at its end if the file has changed."""

    def __init__(
        self,
        bundle: Bundle,
        name: str,
        parse: Callable[[bytes], Row],
        sha256: Mapping[str, str],
        damaged: dict[str, int],
    ) -> None:
        self._bundle, self._name, self._parse, self._damaged = bundle, name, parse, damaged
        self._sha256 = sha256.get(name)

    def __iter__(self) -> Iterator[Row]:
        torn = 0
        for line in self._checked_lines():
            try:
                yield self._parse(line)
            except ValidationError:
                torn += 1
        if torn:
            self._damaged[self._name] = torn

    def _checked_lines(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for line in _lines(self._bundle, self._name):
            digest.update(line)
            yield line
        self._sha256 = self._sha256 or digest.hexdigest()
        if digest.hexdigest() != self._sha256:
            raise UnreadableEvidence(f"{self._name} has changed since it was hashed")


def _load_row(line: bytes) -> AnyLoadRow:
    return LoadRow.model_validate_json(line).root


def _read_step(bundle: Bundle, step: str) -> Transcripts | Listening:
    transcripts = _read_if_present(bundle, f"{step}/{records.TRANSCRIPTS}", Transcripts)
    return transcripts or read_document(bundle, f"{step}/{records.LISTENING}", Listening)


def _read_if_present(bundle: Bundle, name: str, model: type[Model]) -> Model | None:
    return read_document(bundle, name, model) if name in bundle.names else None


def _rows_if_present(bundle: Bundle, name: str, model: type[Model], damaged: dict[str, int]) -> list[Model]:
    return list(read_rows(bundle, name, model, damaged)) if name in bundle.names else []


def read_document(files: RunFiles, name: str, model: type[Model]) -> Model:
    """One JSON file. Raises UnreadableEvidence if it is missing or does not fit `model`."""
    try:
        return model.model_validate_json(files.read(name))
    except ValidationError as error:
        raise UnreadableEvidence(f"{name}: {describe(error)}") from None


def read_rows(files: RunFiles, name: str, model: type[Model], damaged: dict[str, int]) -> Iterator[Model]:
    """The rows of a JSON Lines file. Those that a power cut tore are counted in `damaged` and left as they are."""
    for line in _lines(files, name):
        try:
            yield model.model_validate_json(line)
        except ValidationError:
            damaged[name] = damaged.get(name, 0) + 1


def read_json_rows(files: RunFiles, name: str) -> Iterator[dict[str, Any]]:
    """The rows of a JSON Lines file as they were written, less the torn ones."""
    return json_rows(_lines(files, name))


def _lines(files: RunFiles, name: str) -> Iterator[bytes]:
    with files.open(name) as stream:
        yield from iter(partial(stream.readline, LARGEST_DOCUMENT_BYTES), b"")


def parse_assessment(content: str | bytes, source: str) -> dict[str, Any]:
    """Parses any release's assessment, or a hand-written one of the same shape."""
    try:
        document = json_object(content)
    except ValueError as error:
        raise UnreadableEvidence(f"{source}: {error}") from None
    if not all(isinstance(document.get(section), dict) for section in ("resource_gate", "tts", "promotion")):
        raise UnreadableEvidence(f"{source}: this is not an assessment; it lacks resource_gate, tts or promotion")
    return document


def json_row(line: bytes) -> dict[str, Any]:
    """Parses one JSON object, or raises ValueError."""
    row = from_json(line, cache_strings="keys")
    if not isinstance(row, dict):
        raise ValueError("not a JSON object")
    return row


def json_rows(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Those of the lines that are JSON objects."""
    for line in lines:
        with suppress(ValueError):
            yield json_row(line)


def peek_json(files: RunFiles, name: str) -> dict[str, Any] | None:
    """One JSON file, unchecked. None if it is missing, or is not an object."""
    try:
        return json_row(files.read(name))
    except (UnreadableEvidence, ValueError):
        return None


def server_log_end(files: RunFiles, most_bytes: int = _LOG_END_BYTES) -> str | None:
    """The last few kilobytes of the server's output, without colours. None if there is no log."""
    with suppress(UnreadableEvidence), files.open(records.SERVER_LOG) as log:
        start = max(0, log.seek(0, os.SEEK_END) - most_bytes)
        log.seek(start)
        text = _COLOUR_CODE.sub("", log.read(most_bytes).decode(errors="replace")).expandtabs()
        return re.sub(r"^\S*", "...", text) if start else text  # half a secret could not be masked
    return None


class Tail:
    """Follows a file of rows: each look gives the whole lines that were added since the last. A missing file has none.

    A `parse` function raises ValueError for a row that does not fit, which is then counted and left out.
    """

    def __init__(self, files: RunFiles, name: str) -> None:
        self._files, self._name = files, name
        self._offset = 0
        self.damaged_rows = 0
        self.has_shrunk = False

    def new_batches(self, parse: Callable[[bytes], Row]) -> Iterator[list[Row]]:
        """The new rows, a few hundred at a time."""
        for _, lines in self._new_blocks():
            if rows := self._parsed(lines, parse):
                yield rows

    def new_rows(self, parse: Callable[[bytes], Row]) -> Iterator[Row]:
        for rows in self.new_batches(parse):
            yield from rows

    def new_rows_with_offsets(self, parse: Callable[[bytes], Row]) -> Iterator[tuple[int, Row]]:
        """The new rows, each with the place at which `row_at` finds it again."""
        for offset, lines in self._new_blocks():
            for line in lines:
                for row in self._parsed([line], parse):
                    yield offset, row
                offset += len(line) + 1

    def row_at(self, offset: int) -> dict[str, Any] | None:
        with suppress(UnreadableEvidence, ValueError), self._files.open(self._name) as file:
            file.seek(offset)
            return json_row(file.readline(LARGEST_DOCUMENT_BYTES))
        return None

    def _parsed(self, lines: list[bytes], parse: Callable[[bytes], Row]) -> list[Row]:
        rows = []
        for line in lines:
            try:
                rows.append(parse(line))
            except ValueError:
                self.damaged_rows += 1
        return rows

    def _new_blocks(self) -> Iterator[tuple[int, list[bytes]]]:
        """Lines in blocks, each with its offset."""
        with suppress(UnreadableEvidence), self._files.open(self._name) as file:
            if self._offset:
                file.seek(self._offset - 1)
                self.has_shrunk |= not file.read(1)
            while block := file.read(_BLOCK_BYTES) + file.readline(LARGEST_DOCUMENT_BYTES):
                *lines, unfinished = block.split(b"\n")
                if len(unfinished) >= LARGEST_DOCUMENT_BYTES:
                    self.damaged_rows += 1
                    unfinished = b""
                start = self._offset
                self._offset += len(block) - len(unfinished)
                yield start, lines
                if unfinished:  # still being written
                    return
