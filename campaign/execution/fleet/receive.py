"""Taking in a run that another host sent: nothing is unpacked until all of it verifies."""

import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

from campaign.custody.verify import trusted_keys, verify_bundle
from campaign.evidence import records
from campaign.evidence.bundle import Bundle, open_bundle
from campaign.evidence.reader import parse_assessment
from campaign.evidence.signatures import allowed_signers, signers_line
from campaign.evidence.writer import staging_folder
from campaign.support.errors import CampaignError
from campaign.support.files import sync_path, whole_file, write_whole

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)


class WorkerTrust:
    """Decides whose runs to accept: the keys in the user's file, or else any key, which is written to `presented`."""

    def __init__(self, signers: Path | None, presented: Path) -> None:
        self._named = trusted_keys(signers, None) if signers else None
        self._presented = presented

    def admits(self, key: bytes) -> bool:
        if self._named is not None:
            return key in self._named
        known = allowed_signers(self._presented, datetime.now(UTC)) if self._presented.exists() else {}
        write_whole(self._presented, "".join(f"{signers_line(blob)}\n" for blob in {**known, key: ""}).encode())
        return True


def receive(archive: Path, runs_dir: Path, *, signer: bytes, sha256: str, run_id: str) -> Path:
    """Unpack a zip into the runs folder, if it is that run, of that configuration, signed by that key, and whole."""
    with open_bundle(archive) as bundle:
        result = verify_bundle(bundle, {signer: "the worker's key"}, allow_withheld=False)
        for check in (result.signature, result.trust, result.evidence, result.verdict):
            if check.status != "pass":
                raise CampaignError(check.detail.partition("\n")[0].partition("; if you trust it")[0])
        content = bundle.read(records.ASSESSMENT)
        assessment = parse_assessment(content, records.ASSESSMENT)
        if (assessment.get("run_id"), assessment.get("resolved_tts_configuration_sha256")) != (run_id, sha256):
            raise CampaignError("it is not the run that was asked for")
        for step in (run_id, *(step for name in bundle.names for step in name.split("/"))):
            if not _PLAIN_NAME.fullmatch(step):
                raise CampaignError(f"{step!r} is not a name that a run has")
        folder = runs_dir / run_id
        if not folder.exists():
            _unpack(bundle, folder)
        elif not (ours := folder / records.ASSESSMENT).is_file() or ours.read_bytes() != content:
            raise CampaignError(f"{folder} exists, and is another run")
    return folder


def _unpack(bundle: Bundle, folder: Path) -> None:
    staging = staging_folder(folder)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for name in bundle.names:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            with whole_file(staging / name) as file, bundle.open(name) as content:
                shutil.copyfileobj(content, file)
        for inner in {(staging / name).parent for name in bundle.names}:
            sync_path(inner)
        staging.rename(folder)
        sync_path(folder.parent)  # the host's copy is deleted next
    finally:
        shutil.rmtree(staging, ignore_errors=True)
