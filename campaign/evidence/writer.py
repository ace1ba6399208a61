"""Writing a run folder while the run goes on."""

import fcntl
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from structlog import processors, wrap_logger

from campaign.arms.frozen import FrozenArm
from campaign.corpora.corpus import Case
from campaign.evidence import records
from campaign.evidence.base import FileRecord, Record
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.records import Runtime
from campaign.evidence.samples import KeptSample
from campaign.speech.findings import AudioChecks
from campaign.support.errors import CampaignError
from campaign.support.files import PARTIAL_SUFFIX, pretty_json, sync_path, write_whole
from monitors.link import json_line
from monitors.recorder import append_whole, open_for_rows
from monitors.sizes import MIB

RESERVE = f".reserve{PARTIAL_SUFFIX}"  # given back just before the seal, so that a full disk still gets its assessment
_RESERVE_BYTES_PER_CASE = 2048


def new_run_id(arm: str) -> str:
    """The time, the arm's name and four random digits."""
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", arm).strip("-")[:60] or "arm"
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{slug}-{os.urandom(2).hex()}"


def staging_folder(folder: Path) -> Path:
    """Where a run's folder is made ready, before it gets its name."""
    return folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")


def _as_document(record: BaseModel) -> bytes:
    return pretty_json(record.model_dump(mode="json")).encode()


def _first_files(arm: FrozenArm, cases: Sequence[Case], runtime: Runtime, fingerprint: Fingerprint) -> dict[str, bytes]:
    return {
        records.ARM: _as_document(arm),
        records.CORPUS: b"".join(json_line(case.content()) for case in cases),
        records.RUNTIME: _as_document(runtime),
        records.FINGERPRINT: _as_document(fingerprint),
        RESERVE: os.urandom(MIB // 4 + _RESERVE_BYTES_PER_CASE * len(cases)),  # zeros would compress away
        **dict.fromkeys((records.TRACE, records.GUARD, records.CASES, records.SERVER_LOG, records.EVENTS), b""),
    }


class RunWriter:
    """Makes a run's folder and adds to it. It appears with everything that was frozen, and already locked."""

    def __init__(
        self,
        folder: Path,
        arm: FrozenArm,
        cases: Sequence[Case],
        runtime: Runtime,
        fingerprint: Fingerprint,
        on_error: Callable[[OSError], None],
    ) -> None:
        self.folder, self._on_error = folder, on_error
        self._later_files: dict[str, int] = {}
        self._sample_numbers = itertools.count(1)
        staging = staging_folder(folder)
        try:
            (staging / records.AUDIO).mkdir(parents=True)
            for name, content in _first_files(arm, cases, runtime, fingerprint).items():
                write_whole(staging / name, content)
            self.lock = open_for_rows(str(staging / records.EVENTS))
            fcntl.flock(self.lock, fcntl.LOCK_EX)
            self._cases = open_for_rows(str(staging / records.CASES))
            sync_path(staging)
            staging.rename(folder)
            sync_path(folder.parent)
        except OSError as error:
            shutil.rmtree(staging, ignore_errors=True)
            raise CampaignError(f"cannot make a run in {folder.parent}: {error.strerror}; try --runs-dir") from None
        stamp = processors.TimeStamper(fmt="iso", key="at")
        self.log = wrap_logger(
            _EventSink(self._append_event), [processors.add_log_level, stamp, processors.JSONRenderer()]
        )

    def _append_event(self, line: str) -> None:
        try:
            append_whole(self.lock, line.encode() + b"\n")
        except OSError as error:
            self._on_error(error)

    def add_load_row(self, row: Record) -> None:
        """Adds a row to load.jsonl. It is not synced, as other requests are being timed."""
        self.add_row(records.LOAD, row)

    def add_row(self, name: str, row: Record) -> None:
        """Adds a row, unsynced, to a file that only some runs have."""
        try:
            if name not in self._later_files:
                self._later_files[name] = open_for_rows(str(self.folder / name))
            append_whole(self._later_files[name], json_line(row.model_dump(mode="json")))
        except OSError as error:
            self._on_error(error)

    def add_sample(
        self,
        source: str,
        case: Case,
        wav: bytes,
        audio_s: float,
        changed_fields: dict[str, Any] | None = None,
        audio_checks: AudioChecks | None = None,
    ) -> KeptSample:
        """Keeps a canonical WAV from a trial or a load phase. It waits for the disk, so call it on a thread."""
        name = f"sample-{next(self._sample_numbers):04d}"
        sample = KeptSample(
            sample_id=name,
            source=source,
            case_id=case.id,
            text=case.text,
            changed_fields=changed_fields or {},
            audio_s=audio_s,
            audio_checks=audio_checks,
            canonical_audio=self.save_audio(f"{name}.{records.CANONICAL_SUFFIX}", wav),
        )
        sync_path(self.folder / records.AUDIO)
        self.add_row(records.SAMPLES, sample)
        return sample

    def add_document(self, name: str, record: Record) -> None:
        write_whole(self.folder / name, _as_document(record))

    def sync_events(self) -> None:
        """Puts the log on disk. Call it before a request, so that after a power cut none is called unsent."""
        sync_path(self.folder / records.EVENTS)

    def save_audio(self, name: str, content: bytes) -> FileRecord:
        write_whole(self.folder / records.AUDIO / name, content)
        return FileRecord(file=f"{records.AUDIO}/{name}", sha256=hashlib.sha256(content).hexdigest())

    def add_case(self, row: dict[str, Any]) -> None:
        """Adds a row to cases.jsonl. Its audio is synced first, so no row outlives a power cut without its files."""
        sync_path(self.folder / records.AUDIO)
        append_whole(self._cases, json_line(row))
        sync_path(self.folder / records.CASES)

    def close(self) -> None:
        """Ends the writing of rows and events. The lock stays until `release`."""
        for descriptor in (self._cases, *self._later_files.values()):
            os.close(descriptor)
        self.log = None

    def release(self) -> None:
        """Gives up the lock that marks the run as going."""
        os.close(self.lock)


class _EventSink:
    """What structlog writes to."""

    def __init__(self, append: Callable[[str], None]) -> None:
        self.info = self.warning = self.error = append
