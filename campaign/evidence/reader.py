"""From a bundle's bytes to Evidence."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from campaign.arms.frozen import FrozenArm
from campaign.corpora.corpus import parse_corpus
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, Bundle, UnreadableEvidence
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.probes import AnyLoadRow, LoadRow, ModelLists, StreamingProbe
from campaign.evidence.records import CaseRow, Ending, Evidence, GuardEvent, Runtime, TraceRow, previous, steps_among
from campaign.evidence.steps import Listening, Transcripts
from campaign.support.validation import describe, json_object

Model = TypeVar("Model", bound=BaseModel)
Row = TypeVar("Row")


def read_evidence(bundle: Bundle, sha256: dict[str, str]) -> Evidence:
    damaged: dict[str, int] = {}
    corpus_lines = (line.decode(errors="replace") for line in _lines(bundle, records.CORPUS))
    has_load, steps = records.LOAD in bundle.names, steps_among(bundle.names)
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


def read_document(bundle: Bundle, name: str, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(bundle.read(name))
    except ValidationError as error:
        raise UnreadableEvidence(f"{name}: {describe(error)}") from None


def read_rows(bundle: Bundle, name: str, model: type[Model], damaged: dict[str, int]) -> Iterator[Model]:
    """Rows that a power cut tore are counted in `damaged` and left as they are."""
    for line in _lines(bundle, name):
        try:
            yield model.model_validate_json(line)
        except ValidationError:
            damaged[name] = damaged.get(name, 0) + 1


def _lines(bundle: Bundle, name: str) -> Iterator[bytes]:
    with bundle.open(name) as stream:
        yield from iter(partial(stream.readline, LARGEST_DOCUMENT_BYTES), b"")


def parse_assessment(content: str | bytes, source: str) -> dict[str, Any]:
    """Any release's assessment, or a hand-written one of the same shape."""
    try:
        document = json_object(content)
    except ValueError as error:
        raise UnreadableEvidence(f"{source}: {error}") from None
    if not all(isinstance(document.get(section), dict) for section in ("resource_gate", "tts", "promotion")):
        raise UnreadableEvidence(f"{source}: this is not an assessment; it lacks resource_gate, tts or promotion")
    return document
