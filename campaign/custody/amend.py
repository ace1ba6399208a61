"""Adding evidence to a sealed run, under a new signed assessment. `evidence/steps.py` says why a crash is harmless."""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from campaign.assessment.verdict import assess
from campaign.custody.verify import trusted_keys, verify_bundle
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import Bundle, folder_lock, open_bundle
from campaign.evidence.keys import signing_key
from campaign.evidence.listening import Listening
from campaign.evidence.reader import parse_assessment, read_evidence
from campaign.evidence.records import Evidence
from campaign.evidence.runs import why_unsealed
from campaign.evidence.sshsig import sign
from campaign.evidence.steps import PAIR, arriving, previous, step_numbered, steps_among
from campaign.evidence.transcripts import Transcripts
from campaign.evidence.writer import staging_folder
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, sync_path, write_whole


class VerifiedRun(NamedTuple):
    """The evidence's trace is not kept open, and cannot be read from here."""

    assessment: dict[str, Any]
    assessment_sha256: str
    evidence: Evidence


def read_verified(path: Path, *, signers: Path | None, key: Path | None, allow_withheld: bool = False) -> VerifiedRun:
    """A run's folder or zip, unless any part of `verify` fails or its verdict cannot be recomputed."""
    if path.is_dir() and (why := why_unsealed(path)):
        raise CampaignError(why)
    with open_bundle(path) as bundle:
        return _verified(bundle, path, trusted_keys(signers, key), allow_withheld=allow_withheld)


def _verified(bundle: Bundle, path: Path, trusted: dict[bytes, str], *, allow_withheld: bool) -> VerifiedRun:
    result = verify_bundle(bundle, trusted, allow_withheld=allow_withheld)
    for check in (result.signature, result.trust, result.evidence, result.verdict):
        if check.status != "pass" and not (check is result.evidence and check.status == "withheld"):
            raise CampaignError(f"{path} does not verify: {check.detail}")
    assessment = parse_assessment(bundle.read(records.ASSESSMENT), records.ASSESSMENT)
    hashes = {record.file: record.sha256 for record in map(FileRecord.model_validate, assessment["source_records"])}
    evidence = read_evidence(bundle, hashes)
    evidence.sha256.update({record.file: record.sha256 for row in evidence.cases for record in row.audio_files})
    return VerifiedRun(assessment, bundle.sha256(records.ASSESSMENT), evidence)


def amend(
    folder: Path,
    record: Transcripts | Listening,
    *,
    signers: Path | None,
    key: Path | None,
    require: Callable[[VerifiedRun], None],
) -> dict[str, Any]:
    """Returns the new assessment. `require` sees the run as it is now, and raises if `record` no longer belongs."""
    require_amendable(folder)
    folder, private_key = folder.resolve(), signing_key(key)
    try:
        with _one_at_a_time(folder):
            with open_bundle(folder) as bundle:
                require(run := _verified(bundle, folder, trusted_keys(signers, key), allow_withheld=False))
                steps = steps_among(bundle.names)
                step = step_numbered(len(steps) + 1)
                kind = records.TRANSCRIPTS if isinstance(record, Transcripts) else records.LISTENING
                added = {previous(step, name): bundle.read(name) for name in PAIR}
                added[f"{step}/{kind}"] = pretty_json(record.model_dump(mode="json")).encode()
                after = bundle.with_files(added)
                # The hashes that were verified, so that a file changed since then is never signed over.
                hashes = run.evidence.sha256 | {name: after.sha256(name) for name in added}
                assessment = assess(read_evidence(after, hashes)).document()
            content = pretty_json(assessment).encode()
            added[arriving(step, records.ASSESSMENT)] = content
            added[arriving(step, records.SIGNATURE)] = sign(content, private_key)
            _commit(folder, [*steps[-1:], step], added)
    except OSError as error:
        raise CampaignError(f"{folder}: the new assessment could not be written: {error.strerror}") from None
    return assessment


def require_amendable(path: Path) -> None:
    if not path.is_dir():
        raise CampaignError(f"{path}: evidence can be added only to a run's folder; unpack a zip first")
    if why := why_unsealed(path):
        raise CampaignError(why)


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    with (folder / records.ARM).open("rb") as file:  # any file that no step replaces would do
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _commit(folder: Path, last_steps: list[str], files: dict[str, bytes]) -> None:
    """`last_steps` ends in the new one. The one before it may have been cut off with its pair still on the way."""
    staging = staging_folder(folder)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        for name, content in files.items():
            write_whole(staging / Path(name).name, content)
        sync_path(staging)
        with folder_lock(folder, fcntl.LOCK_EX):
            (folder / records.STEPS).mkdir(exist_ok=True)
            for step in last_steps:
                if step == last_steps[-1]:
                    staging.rename(folder / step)
                    sync_path(folder / records.STEPS)
                for name in PAIR:
                    if (folder / arriving(step, name)).exists():
                        (folder / arriving(step, name)).replace(folder / name)
                sync_path(folder / step)
                sync_path(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
