"""This user's verdicts, kept in the home folder, so that another runs folder or an old backup loses none.

Each signed assessment gets one small file, which never changes. Its name holds the hashes that it is looked up by.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from campaign.arms.frozen import FrozenArm
from campaign.arms.secrets import masked_settings, secrets_in
from campaign.arms.settings import settings_in
from campaign.evidence import records
from campaign.evidence.base import Record
from campaign.evidence.bundle import Bundle, open_bundle
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.reader import parse_assessment, read_document
from campaign.evidence.steps import previous, steps_among
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content, write_whole
from campaign.support.home import home_folder, make_home
from campaign.support.privacy import KnownSecrets
from campaign.support.validation import describe

_FOLDER = "verdicts"
_KEY_LENGTH = 16
_WHAT_SERVES = {  # the other keys say how it is judged, or how patiently
    "server": ("command", "url", "cwd", "env", "setup"),
    "request": ("protocol", "path", "text_field", "body"),
}


class PastVerdict(Record, frozen=True):
    format_version: Literal[1] = 1
    run_id: str
    started_at: str | None
    assessed_at: str | None
    assessment_sha256: str
    supersedes: list[str]  # the hashes of the run's earlier assessments
    outcome: str | None
    stop_reason: str | None
    status: str | None
    blockers: list[str]
    configuration_sha256: str
    configuration: dict[str, Any]
    fingerprint_sha256: str | None
    fingerprint: Fingerprint | None


def server_key(configuration: dict[str, Any]) -> str:
    """The same for arms that run one server in one way, whatever their timeouts, limits and corpora."""
    stored_secrets = KnownSecrets(secrets_in(settings_in(configuration)))  # an earlier release kept them as typed
    configuration = masked_settings(configuration, stored_secrets)
    serving = [configuration.get(table, {}).get(key) for table, keys in _WHAT_SERVES.items() for key in keys]
    return sha256_of_content([*serving, configuration.get("assets")])[:_KEY_LENGTH]


def verdict_in(folder: Path) -> PastVerdict:
    """As a sealed run states it, unverified. Raises CampaignError if it cannot be read."""
    with open_bundle(folder) as bundle:
        assessment = parse_assessment(bundle.read(records.ASSESSMENT), str(folder))
        arm = read_document(bundle, records.ARM, FrozenArm)
        has_fingerprint = records.FINGERPRINT in bundle.names
        try:
            return PastVerdict(
                run_id=assessment.get("run_id", folder.name),
                started_at=assessment.get("started_at_utc"),
                assessed_at=assessment.get("assessed_at_utc"),
                assessment_sha256=bundle.sha256(records.ASSESSMENT),
                supersedes=_earlier_assessments(bundle),
                outcome=assessment.get("outcome"),
                stop_reason=assessment["resource_gate"].get("stop_reason"),
                status=assessment["promotion"].get("status"),
                blockers=assessment["promotion"].get("blockers", []),
                configuration_sha256=arm.resolved_tts_configuration_sha256,
                configuration=arm.configuration,
                fingerprint_sha256=assessment.get("fingerprint_sha256"),
                fingerprint=read_document(bundle, records.FINGERPRINT, Fingerprint) if has_fingerprint else None,
            )
        except ValidationError as error:
            raise CampaignError(f"{folder}: {describe(error)}") from None


def _earlier_assessments(bundle: Bundle) -> list[str]:
    names = (previous(step, records.ASSESSMENT) for step in steps_among(bundle.names))
    return [bundle.sha256(name) for name in names if name in bundle.names]


def remember_run(folder: Path) -> None:
    """After its assessment is signed. A full disk does not undo that, and the next `run` of it tries again."""
    with suppress(CampaignError):
        remember(verdict_in(folder))


def remember(verdict: PastVerdict) -> None:
    keys = (server_key(verdict.configuration), verdict.configuration_sha256, _run_key(verdict.run_id))
    name = "-".join(key[:_KEY_LENGTH] for key in (*keys, verdict.assessment_sha256))
    with suppress(OSError, CampaignError):
        if not (path := make_home(_FOLDER) / f"{name}.json").exists():
            write_whole(path, verdict.model_dump_json().encode(), mode=0o600)


def recall(*, server: str = "*", configuration_sha256: str = "*", run_id: str | None = None) -> Iterator[PastVerdict]:
    """Those that match. `server` is a `server_key`."""
    run = _run_key(run_id) if run_id else "*"
    for path in (home_folder() / _FOLDER).glob(f"{server}-{configuration_sha256[:_KEY_LENGTH]}-{run}-*.json"):
        try:
            yield PastVerdict.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            advice = "upgrade campaign if a newer release wrote it, or else remove it"
            raise CampaignError(f"{path} cannot be read, so an earlier verdict would go unsaid; {advice}") from None


def _run_key(run_id: str) -> str:
    return sha256_of_content(run_id)[:_KEY_LENGTH]


def superseded_by(bundle: Bundle, run_id: str) -> PastVerdict | None:
    """The verdict on this run that the copy lacks: a rejection on any copy, or else the newest that built on it."""
    newest = bundle.sha256(records.ASSESSMENT)
    held = {newest, *_earlier_assessments(bundle)}
    later = [
        verdict
        for verdict in recall(run_id=run_id)
        if verdict.assessment_sha256 not in held and (newest in verdict.supersedes or verdict.status == "rejected")
    ]
    return max(later, key=standing, default=None)


def standing(verdict: PastVerdict) -> tuple[bool, int, str]:
    """Orders the verdicts on one run. No later step undoes a rejection, so that comes last."""
    return verdict.status == "rejected", len(verdict.supersedes), verdict.assessed_at or ""


def superseded_notice(later: PastVerdict) -> str:
    why = f" ({later.blockers[0]})" if later.status == "rejected" and later.blockers else ""
    return (
        f"this assessment is superseded: this machine signed a later one, which says {later.status}{why}; "
        f"its SHA-256 begins {later.assessment_sha256[:12]}"
    )
