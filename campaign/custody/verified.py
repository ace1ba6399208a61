"""Read a run only if it verifies."""

from pathlib import Path
from typing import Any, NamedTuple

from campaign.custody.history import PastVerdict, verdict_of
from campaign.custody.verify import check_signer, trusted_keys, verify_bundle, verify_contents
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


def require_verified(
    bundle: Bundle, path: Path, trusted: dict[bytes, str], *, allow_withheld: bool, allow_superseded: bool = False
) -> None:
    """Raises CampaignError, naming the first check that does not pass."""
    result = (verify_contents if allow_superseded else verify_bundle)(bundle, trusted, allow_withheld=allow_withheld)
    for check in (result.signature, result.trust, result.evidence, result.verdict):
        if check.status != "pass" and not (check is result.evidence and check.status == "withheld"):
            raise _does_not_verify(path, check.detail)


def verified_run(
    bundle: Bundle, path: Path, trusted: dict[bytes, str], *, allow_withheld: bool, allow_superseded: bool = False
) -> VerifiedRun:
    """Like `read_verified`, for a run that is already open."""
    require_verified(bundle, path, trusted, allow_withheld=allow_withheld, allow_superseded=allow_superseded)
    assessment = parse_assessment(bundle.read(records.ASSESSMENT), records.ASSESSMENT)
    evidence = read_evidence(bundle, _signed_hashes(assessment))
    evidence.sha256.update({record.file: record.sha256 for row in evidence.cases for record in row.audio_files})
    return VerifiedRun(assessment, bundle.sha256(records.ASSESSMENT), evidence, bundle)


def signed_verdict(path: Path, *, signers: Path | None, key: Path | None) -> tuple[PastVerdict, dict[str, Any]]:
    """What a trusted signer says that a run measured, and the assessment. Nothing is recomputed: an export will do."""
    with open_run(path) as bundle:
        for check in check_signer(bundle, bundle.read(records.ASSESSMENT), trusted_keys(signers, key)):
            if check.status != "pass":
                raise _does_not_verify(path, check.detail)
        assessment = parse_assessment(bundle.read(records.ASSESSMENT), records.ASSESSMENT)
        hashes = _signed_hashes(assessment)
        for name in (records.ARM, records.FINGERPRINT):
            is_excused = name == records.ARM and records.is_exported(bundle.names)
            if not is_excused and hashes.get(name) != (bundle.sha256(name) if name in bundle.names else None):
                raise _does_not_verify(path, f"{name} is missing, or is not the one that was signed")
        return verdict_of(bundle, path), assessment


def _signed_hashes(assessment: dict[str, Any]) -> dict[str, str]:
    return {record.file: record.sha256 for record in map(FileRecord.model_validate, assessment["source_records"])}


def _does_not_verify(path: Path, detail: str) -> CampaignError:
    return CampaignError(f"{path} does not verify: {' '.join(detail.splitlines())}")
