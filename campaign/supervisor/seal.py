"""Sealing: write how the run ended, hash everything, assess it, sign."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from campaign.arms.frozen import FrozenArm
from campaign.assessment.rules import assess
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import open_bundle
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.reader import read_document, read_evidence
from campaign.evidence.records import Ending, Runtime
from campaign.evidence.signatures import sign
from campaign.quality.sound.measure import measure_run
from campaign.supervisor.attempts import with_other_files
from campaign.support.files import PARTIAL_SUFFIX, pretty_json, sync_path, write_whole
from monitors.link import json_line


def clear_partial_files(folder: Path) -> None:
    """Removes the drafts that a crash left, and frees the space that we reserved for the seal."""
    for path in (*folder.glob(f".*{PARTIAL_SUFFIX}"), *(folder / records.AUDIO).glob(f".*{PARTIAL_SUFFIX}")):
        path.unlink()


def seal(folder: Path, ending: Ending, key: Ed25519PrivateKey) -> None:
    """Assesses and signs a folder. The evidence is read back as a stranger would read it, never from our memory."""
    write_whole(folder / records.ENDING, pretty_json(ending.model_dump(mode="json")).encode())
    _compare_with_earlier_attempts(folder)
    if not ending.stops:  # a host that is short of memory, or a user who pressed Ctrl-C, is not kept waiting
        _measure_sound(folder)
    with open_bundle(folder) as bundle:
        sha256 = {name: bundle.sha256(name) for name in bundle.evidence_names()}
        content = pretty_json(assess(read_evidence(bundle, sha256)).document()).encode()
    for path in (folder / records.SERVER_LOG, *folder.glob("*.jsonl")):
        sync_path(path)
    write_whole(folder / records.SIGNATURE, sign(content, key))
    sync_path(folder)
    write_whole(folder / records.ASSESSMENT, content)  # last: this file's presence is what "sealed" means
    sync_path(folder)


def _measure_sound(folder: Path) -> None:
    """Writes sound.jsonl. The server is down by now, so this disturbs no timing and no memory figure."""
    with open_bundle(folder) as bundle:

        def read(record: FileRecord) -> bytes:
            with bundle.open(record.file) as file:
                return file.read()

        evidence = read_evidence(bundle, {})
        rows = [] if evidence.runtime.timings_only else measure_run(evidence, bundle, read)
        content = b"".join(json_line(row.model_dump(mode="json")) for row in rows)
    if content:
        write_whole(folder / records.SOUND, content)


def _compare_with_earlier_attempts(folder: Path) -> None:
    """Updates the attempts' differences, now that the fingerprint also holds what the server was seen to load."""
    with open_bundle(folder) as bundle:
        runtime = read_document(bundle, records.RUNTIME, Runtime)
        if not runtime.earlier_attempts or records.FINGERPRINT not in bundle.names:
            return
        arm = read_document(bundle, records.ARM, FrozenArm)
        fingerprint = read_document(bundle, records.FINGERPRINT, Fingerprint)
    attempts = with_other_files(runtime.earlier_attempts, arm, fingerprint)
    if attempts != runtime.earlier_attempts:
        runtime = runtime.model_copy(update={"earlier_attempts": attempts})
        write_whole(folder / records.RUNTIME, pretty_json(runtime.model_dump(mode="json")).encode())
