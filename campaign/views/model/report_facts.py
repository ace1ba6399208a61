"""What the report and the web page know about a run, read from as much of its evidence as is there."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from campaign.evidence import records
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, UnreadableEvidence, open_bundle
from campaign.evidence.runs import State, is_zip, load_assessment
from campaign.evidence.secrets import RunSecrets, without_listeners
from campaign.views.model.case_line import CASE_FIGURES, STREAM_FIGURES, CaseLine, worth_drawing
from campaign.views.model.loose import Loose
from campaign.views.model.series import Series, parse_rows
from campaign.views.model.timeline import Timeline, timeline_of

Opener = Callable[[str], AbstractContextManager[IO[bytes]]]  # raises UnreadableEvidence


class Featured(NamedTuple):
    case_id: str
    why: str
    timeline: Timeline


class RunFacts:
    """Each `catch_up` reads only what is new. The files may be a stranger's, so nothing in them is trusted."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: State = "sealed"
        self.assessment = self.arm = self.runtime = Loose(None)
        self.secrets = RunSecrets()  # an earlier release stored them as they were typed
        self.guard: dict[str, Loose] = {}  # the first event of each kind
        self.series = Series()
        self.cases: list[CaseLine] = []
        self.featured: list[Featured] = []  # the few streamed cases that are drawn unasked
        self._row_offsets: dict[str, int] = {}  # chunks are read again when needed, as all of them would fill memory
        self._audio: dict[str, str | None] = {}
        self._corpus: dict[str, tuple[str | None, str | None]] = {}
        self._offsets: dict[str, int] = {}

    def catch_up(self, open_file: Opener) -> None:
        if self.arm.value is None:
            documents = [read_loosely(open_file, name).value for name in (records.ARM, records.RUNTIME)]
            self.secrets = RunSecrets(*documents)
            self.arm, self.runtime = (Loose(self.secrets.masked(document)) for document in documents)
        for case in self._new_rows(open_file, records.CORPUS):
            self._corpus[str(case["id"])] = case["category"].text, case["text"].text
        for event in self._new_rows(open_file, records.GUARD):
            self.guard.setdefault(str(event["event"]), Loose(self.secrets.masked(event.value)))
        self.read_cases(open_file)
        self.series.extend(parse_rows(self._new_lines(open_file, records.TRACE)))

    def take_assessment(self, assessment: object) -> None:
        """Keeps it without secrets or listeners' names. Call it after `catch_up`, which learns the secrets."""
        secrets = self.secrets if self.arm.value else RunSecrets(assessment=assessment)
        self.assessment = Loose(without_listeners(secrets.masked(assessment)))

    def read_cases(self, open_file: Opener) -> None:
        known, offset = len(self.cases), self._offsets.get(records.CASES, 0)
        for line in self._new_lines(open_file, records.CASES):
            for row in map(Loose, parse_rows([line])):
                self._row_offsets[str(row["request_id"])] = offset
                self.cases.append(case := self._case_line(row))
                self._audio[case.request_id] = case.audio
            offset += len(line)
        if len(self.cases) > known:
            self.featured = [
                Featured(case.case_id, why, timeline)
                for why, case in worth_drawing(self.cases)
                if (timeline := self.timeline(open_file, case.request_id))
            ]

    def timeline(self, open_file: Opener, request_id: str) -> Timeline | None:
        with suppress(UnreadableEvidence, KeyError), open_file(records.CASES) as file:
            file.seek(self._row_offsets[request_id])
            return timeline_of(Loose(next(parse_rows([file.readline(LARGEST_DOCUMENT_BYTES)]), None)))
        return None

    @property
    def arm_name(self) -> str:
        return self.assessment["arm"].text or self.arm["arm"].text or self.name

    @property
    def run_id(self) -> str | None:
        return self.assessment["run_id"].text or self.runtime["run_id"].text

    def audio_of(self, request_id: str) -> str | None:
        return self._audio.get(request_id)

    def category_of(self, case_id: str | None) -> str | None:
        return self._corpus.get(case_id or "", (None, None))[0]

    def failures(self) -> list[CaseLine]:
        """As signed, which includes the cases that left no row. Before the seal, as recorded so far."""
        if self.assessment.value is None:
            return [case for case in self.cases if case.failure_kind]
        tts = self.assessment["tts"]
        failed = [self._case_line(case, phase="warm") for case in tts["failed_warm_cases"]]
        if tts["cold_failure"].value is not None:
            first = next(iter(self._corpus), None)
            cold = {"request_id": records.request_id(0), "case_id": first, "failure": tts["cold_failure"].value}
            failed.insert(0, self._case_line(Loose(cold), phase="cold"))
        return [case if case.failure_kind else case._replace(failure_kind="unknown") for case in failed]

    def all_requests(self) -> list[CaseLine]:
        recorded = {case.request_id for case in self.cases}
        return [*self.cases, *(case for case in self.failures() if case.request_id not in recorded)]

    def _case_line(self, row: Loose, *, phase: str | None = None) -> CaseLine:
        category, text = self._corpus.get(str(row["case_id"]), (None, None))
        source, canonical = (row[kind]["file"].text for kind in ("source_audio", "canonical_audio"))
        failure = row["failure"]
        return CaseLine(
            request_id=str(row["request_id"]),
            case_id=str(row["case_id"]),
            phase=phase or row["phase"].text,
            category=category,
            text=text,
            failure_kind=None if failure.value is None else failure.text or str(failure["kind"]),
            failure_message=self.secrets.masked(failure["message"].text),
            figures={figure: row[figure].number for figure in (*CASE_FIGURES, *STREAM_FIGURES)},
            # The source has the full rate, but raw PCM and a cut file do not play.
            audio=source if source and source.endswith(".wav") and failure.value is None else canonical,
            rate_source=row["sample_rate_source"].text,
            has_chunks=bool(row["chunks"].value or row["token_chunks"].value),
        )

    def _new_rows(self, open_file: Opener, name: str) -> Iterator[Loose]:
        return map(Loose, parse_rows(self._new_lines(open_file, name)))

    def _new_lines(self, open_file: Opener, name: str) -> Iterator[bytes]:
        offset = self._offsets.get(name, 0)
        with suppress(UnreadableEvidence), open_file(name) as file:
            file.seek(offset)
            while (line := file.readline(LARGEST_DOCUMENT_BYTES)).endswith(b"\n"):  # else it is still being written
                offset += len(line)
                yield line
        self._offsets[name] = offset


def rows_in(open_file: Opener, name: str) -> Iterator[Loose]:
    with open_file(name) as file:
        yield from map(Loose, parse_rows(iter(lambda: file.readline(LARGEST_DOCUMENT_BYTES), b"")))


def read_loosely(open_file: Opener, name: str) -> Loose:
    with suppress(UnreadableEvidence), open_file(name) as file:
        return Loose(next(parse_rows([file.read(LARGEST_DOCUMENT_BYTES)]), None))
    return Loose(None)


@contextmanager
def open_plain(folder: Path, name: str) -> Iterator[IO[bytes]]:
    """A regular file directly in `folder`. A link could lead out of the run, and a pipe would never answer."""
    try:
        with open(
            folder / name, "rb", opener=lambda path, how: os.open(path, how | os.O_NOFOLLOW | os.O_NONBLOCK)
        ) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UnreadableEvidence(f"{name} is not a plain file")
            yield file
    except OSError as error:
        raise UnreadableEvidence(f"{name} cannot be read: {error.strerror}") from None


def featured_in(path: Path) -> list[Featured]:
    """Of a run's folder or zip. It reads no trace."""
    facts = RunFacts(path.name)
    if path.is_dir():
        facts.read_cases(partial(open_plain, path))
    elif is_zip(path):
        with open_bundle(path) as bundle:
            facts.read_cases(bundle.open)
    return facts.featured


def load_facts(path: Path) -> RunFacts:
    """A sealed run's folder or zip, a collected pair, or an assessment alone."""
    facts = RunFacts(path.resolve().name)
    assessment = load_assessment(path)
    if path.is_dir() or is_zip(path):
        with open_bundle(path) as bundle:
            facts.catch_up(bundle.open)
    facts.take_assessment(assessment)
    return facts
