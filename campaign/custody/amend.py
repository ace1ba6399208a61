"""Adding evidence to a sealed run, under a new signed assessment. One rename commits it, so a crash is harmless."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from campaign.assessment.rules import assess
from campaign.custody.history import remembering, verdict_of
from campaign.custody.verified import VerifiedRun, require_verified, verified_run
from campaign.custody.verify import trusted_keys
from campaign.evidence import records
from campaign.evidence.base import Record
from campaign.evidence.bundle import folder_lock, list_folder, open_bundle
from campaign.evidence.keys import signing_key
from campaign.evidence.reader import read_evidence
from campaign.evidence.records import PAIR, arriving, previous, step_numbered, steps_among
from campaign.evidence.runs import why_unsealed
from campaign.evidence.signatures import sign
from campaign.evidence.steps import Listening, Transcripts
from campaign.support.errors import CampaignError
from campaign.support.files import PARTIAL_SUFFIX, pretty_json, sync_path, write_whole


def amend(
    folder: Path,
    record: Transcripts | Listening,
    *,
    signers: Path | None,
    key: Path | None,
    require: Callable[[VerifiedRun], None],
    unlocked_key: Ed25519PrivateKey | None = None,
    private: Record | None = None,
) -> dict[str, Any]:
    """Adds `record` to a sealed run as its next step, then signs and returns the new assessment.

    `require` sees the run as it is now, and raises if `record` no longer belongs.
    `unlocked_key` is `key`, from a caller that has already asked for its passphrase. `private` holds the listeners'
    names and notes, which no verdict reads and a public copy withholds.
    """
    require_amendable(folder)
    folder, private_key = folder.resolve(), unlocked_key or signing_key(key)
    trusted = trusted_keys(signers, key)
    with _one_at_a_time(folder):
        _finish_last_step(folder)
        with open_bundle(folder) as bundle:
            run = verified_run(bundle, folder, trusted, allow_withheld=False)
            require(run)
            step = step_numbered(len(steps_among(bundle.names)) + 1)
            kind = records.TRANSCRIPTS if isinstance(record, Transcripts) else records.LISTENING
            added = {previous(step, name): bundle.read(name) for name in PAIR}
            added[f"{step}/{kind}"] = pretty_json(record.model_dump(mode="json")).encode()
            if private:
                added[f"{step}/{records.LISTENERS}"] = pretty_json(private.model_dump(mode="json")).encode()
            after = bundle.with_files(added)
            # The hashes that were verified, so that a file changed since then is never signed over.
            hashes = run.evidence.sha256 | {name: after.sha256(name) for name in added}
            assessment = assess(read_evidence(after, hashes)).document()
            content = pretty_json(assessment).encode()
            added[arriving(step, records.ASSESSMENT)] = content
            added[arriving(step, records.SIGNATURE)] = sign(content, private_key)
            amended = bundle.with_files(added).with_step_completed()
            require_verified(amended, folder, trusted, allow_withheld=False)
            verdict = verdict_of(amended, folder)
        with nullcontext() if run.evidence.runtime.sizing else remembering(verdict):
            _commit(folder, step, added)
    return assessment


def require_amendable(path: Path) -> None:
    """Raises unless a step can be added to this run; call it before long work. It tidies up after a cut-off step."""
    if not path.is_dir():
        raise CampaignError(f"{path}: evidence can be added only to a run's folder; unpack a zip first")
    if why := why_unsealed(path):
        raise CampaignError(why)
    folder = path.resolve()
    for place in (folder, folder.parent):  # a step is put together beside the run
        if not os.access(place, os.W_OK):
            raise CampaignError(f"{place} is read-only, so no evidence can be added; copy the run to a writable folder")
    if not (folder / records.ARM).is_file():
        raise CampaignError(f"{path} has no {records.ARM}; evidence can be added only to a whole run")
    with _one_at_a_time(folder):
        _finish_last_step(folder)


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    try:
        with (folder / records.ARM).open("rb") as file:  # any file that no step replaces would do
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise CampaignError(f"{folder}: the new assessment could not be written: {error.strerror}") from None


def _staging(folder: Path) -> Path:
    """Where a step is put together. Not where the run itself was staged, which recovery may be clearing."""
    return folder.with_name(f".{folder.name}.step{PARTIAL_SUFFIX}")


def _finish_last_step(folder: Path) -> None:
    """Completes a step that was cut off. Readers already see it as complete, so `verify` says the same afterwards."""
    shutil.rmtree(_staging(folder), ignore_errors=True)
    if on_the_way := list_folder(folder).on_the_way():
        with folder_lock(folder, fcntl.LOCK_EX):
            _move_up(folder, on_the_way)


def _commit(folder: Path, step: str, files: dict[str, bytes]) -> None:
    """Writes a step's files beside the run, and moves them in with one rename."""
    staging = _staging(folder)
    try:
        staging.mkdir()
        for name, content in files.items():
            write_whole(staging / Path(name).name, content)
        sync_path(staging)
        with folder_lock(folder, fcntl.LOCK_EX):
            (folder / records.STEPS).mkdir(exist_ok=True)
            staging.rename(folder / step)  # from here on the step has happened
            sync_path(folder / records.STEPS)
            sync_path(folder)
            with suppress(OSError):
                _move_up(folder, {name: arriving(step, name) for name in PAIR})
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move_up(folder: Path, on_the_way: dict[str, str]) -> None:
    """Puts the newest assessment and its signature at the top of the run."""
    for name, source in on_the_way.items():
        (folder / source).replace(folder / name)
        sync_path(folder)
        sync_path((folder / source).parent)
