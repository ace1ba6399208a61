"""Read a run only if it verifies."""

from pathlib import Path
from typing import Any, NamedTuple

from campaign.custody.verify import trusted_keys, verify_bundle
from campaign.evidence import records
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import Bundle, RunFiles
from campaign.evidence.reader import parse_assessment, read_evidence
from campaign.evidence.records import Evidence
from campaign.evidence.runs import open_run
from campaign.support.errors import CampaignError


class VerifiedRun(NamedTuple):
    """A run that verified. Its trace and load rows are read when asked for, and refused if they have changed since."""

    assessment: dict[str, Any]
    assessment_sha256: str
    evidence: Evidence
    files: RunFiles


def read_verified(path: Path, *, signers: Path | None, key: Path | None, allow_withheld: bool = False) -> VerifiedRun:
    """Reads a run's folder or zip. Raises if any part of `verify` fails, or its verdict cannot be recomputed."""
    with open_run(path) as bundle:
        return verified_run(bundle, path, trusted_keys(signers, key), allow_withheld=allow_withheld)


def require_verified(bundle: Bundle, path: Path, trusted: dict[bytes, str], *, allow_withheld: bool) -> None:
    """Raises CampaignError, naming the first check that does not pass."""
    result = verify_bundle(bundle, trusted, allow_withheld=allow_withheld)
    for check in (result.signature, result.trust, result.evidence, result.verdict):
        if check.status != "pass" and not (check is result.evidence and check.status == "withheld"):
            raise CampaignError(f"{path} does not verify: {' '.join(check.detail.splitlines())}")


def verified_run(bundle: Bundle, path: Path, trusted: dict[bytes, str], *, allow_withheld: bool) -> VerifiedRun:
    """Like `read_verified`, for a run that is already open."""
    require_verified(bundle, path, trusted, allow_withheld=allow_withheld)
    assessment = parse_assessment(bundle.read(records.ASSESSMENT), records.ASSESSMENT)
    hashes = {record.file: record.sha256 for record in map(FileRecord.model_validate, assessment["source_records"])}
    evidence = read_evidence(bundle, hashes)
    evidence.sha256.update({record.file: record.sha256 for row in evidence.cases for record in row.audio_files})
    return VerifiedRun(assessment, bundle.sha256(records.ASSESSMENT), evidence, bundle)
