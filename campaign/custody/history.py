"""This user's verdicts, kept in the home folder, so that another runs folder or an old backup loses none.

Each signed assessment gets one small file, which never changes. Its name holds the hashes that it is looked up by.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, ValidationError

from campaign.arms.frozen import FrozenArm
from campaign.arms.secrets import masked_settings, secrets_in
from campaign.arms.settings import settings_in
from campaign.assessment.fingerprint import differences
from campaign.evidence import records
from campaign.evidence.base import Record
from campaign.evidence.bundle import Bundle, open_bundle, signed_pair
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.reader import parse_assessment, read_document
from campaign.evidence.records import is_exported, previous, steps_among
from campaign.evidence.runs import can_be_signed, is_sizing, open_run
from campaign.evidence.signatures import BadSignature, signer_of
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content, write_whole
from campaign.support.home import home_folder, make_home
from campaign.support.hosts import kind_of
from campaign.support.privacy import KnownSecrets
from campaign.support.validation import describe, json_object

_FOLDER = "verdicts"
_KEY_LENGTH = 16
_FILE_NAME = re.compile(r"(\w+)-(\w+)-(\w+)-(\w+)\.json")
_WHAT_SERVES = {  # the other keys say how it is judged, or how patiently
    "server": ("command", "url", "cwd", "env", "setup"),
    "request": ("protocol", "path", "text_field", "body"),
}


class PastVerdict(Record, frozen=True):
    """One signed assessment, as much of it as later runs and `verify` need."""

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
    kind_of_host: str | None = Field(None, exclude_if=lambda kind: kind is None)
    breach_phase: str | None = Field(None, exclude_if=lambda phase: phase is None)
    breach_caused_by: str | None = Field(None, exclude_if=lambda cause: cause is None)

    def is_of_another_host(self, other: "PastVerdict") -> bool:
        """Whether the two runs are known to be from unlike machines, as in a mixed fleet."""
        return len({self.kind_of_host, other.kind_of_host} - {None}) > 1

    def overturns(self, status: object) -> bool:
        """Whether an earlier assessment with this status claims more than this one left standing."""
        return status != self.status and (status == "promotable" or self.status == "rejected")

    @property
    def notice(self) -> str:
        """The words that a copy of the run is shown with, if it lacks this verdict."""
        why = f" ({self.blockers[0]})" if self.status == "rejected" and self.blockers else ""
        return (
            f"this assessment is superseded: this machine knows a later one, which says {self.status}{why}; "
            f"its SHA-256 begins {self.assessment_sha256[:12]}"
        )

    @property
    def rejection_notice(self) -> str:
        """The words that another run of the same configuration is shown with, if this one was rejected since."""
        return f"the same configuration was rejected in {self.run_id} ({'; '.join(self.blockers[:1])})"


@lru_cache(maxsize=256)
def _without_secrets(configuration_json: str) -> dict[str, Any]:
    """Masks the secrets that an earlier release kept as typed. The search is slow, and many runs share a result."""
    configuration = json.loads(configuration_json)
    return masked_settings(configuration, KnownSecrets(secrets_in(settings_in(configuration))))


def server_key(configuration: dict[str, Any]) -> str:
    """A hash that arms share if they run one server in one way, whatever their timeouts, limits and corpora."""
    configuration = _without_secrets(json.dumps(configuration))
    serving = [configuration.get(table, {}).get(key) for table, keys in _WHAT_SERVES.items() for key in keys]
    return sha256_of_content([*serving, configuration.get("assets")])[:_KEY_LENGTH]


class StatedVerdict(NamedTuple):
    """What a sealed run says of itself. Only the signature is checked, and any key will do."""

    verdict: PastVerdict
    is_signed: bool


def verdict_in(folder: Path) -> StatedVerdict:
    """Reads a sealed run's verdict. Raises CampaignError if it has none that can be read."""
    with open_bundle(folder) as bundle:
        verdict = verdict_of(bundle, folder)
        try:
            signer_of(bundle.read(records.ASSESSMENT), bundle.read(records.SIGNATURE))
        except (CampaignError, BadSignature):
            return StatedVerdict(verdict, is_signed=False)
    return StatedVerdict(verdict, is_signed=True)


def verdict_of(bundle: Bundle, folder: Path) -> PastVerdict:
    """The verdict of an open run, unverified. An export has no arm.json, and so an empty `configuration`."""
    assessment = parse_assessment(bundle.read(records.ASSESSMENT), str(folder))
    is_export = is_exported(bundle.names)
    arm = assessment if is_export else read_document(bundle, records.ARM, FrozenArm).model_dump()
    has_fingerprint = records.FINGERPRINT in bundle.names
    stated_breach = assessment["resource_gate"].get("breach")
    breach = stated_breach if isinstance(stated_breach, dict) else {}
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
            configuration_sha256=arm.get("resolved_tts_configuration_sha256", ""),
            configuration=_without_secrets(json.dumps(arm.get("configuration", {}))),
            fingerprint_sha256=assessment.get("fingerprint_sha256"),
            fingerprint=read_document(bundle, records.FINGERPRINT, Fingerprint) if has_fingerprint else None,
            kind_of_host=_kind_of_host(bundle),
            breach_phase=breach.get("phase"),
            breach_caused_by=breach.get("caused_by"),
        )
    except ValidationError as error:
        raise CampaignError(f"{folder}: {describe(error)}") from None


def _kind_of_host(bundle: Bundle) -> str | None:
    """None where the run does not say, or had its figures from a stand-in."""
    with suppress(CampaignError, ValueError):
        runtime = json_object(bundle.read(records.RUNTIME))
        if isinstance(host := runtime.get("host"), dict) and not runtime.get("stand_in_probe"):
            return kind_of(host)
    return None


def _earlier_assessments(bundle: Bundle) -> list[str]:
    names = (previous(step, records.ASSESSMENT) for step in steps_among(bundle.names))
    return [bundle.sha256(name) for name in names if name in bundle.names]


def remember_run(folder: Path) -> bool:
    """Remembers a sealed run's verdict. False if it has one, and that could not be written down.

    A sizing run is meant to breach, and is not remembered.
    """
    try:
        return is_sizing(folder) or remember(verdict_in(folder))
    except CampaignError:
        return True
    except OSError:
        return False


def remember(stated: StatedVerdict) -> bool:
    """Writes a verdict down; False if that failed. An edited copy's is passed over, so that it overturns nothing."""
    try:
        if stated.is_signed and not (path := _file_for(stated.verdict)).exists():
            write_whole(path, stated.verdict.model_dump_json().encode(), mode=0o600)
    except (OSError, CampaignError):
        return False
    return True


@contextmanager
def remembering(verdict: PastVerdict) -> Iterator[None]:
    """Remembers a verdict, if the block succeeds in adding it to its run.

    The file is on disk before the block begins and gets its name afterwards. So a full disk refuses the verdict, where
    it would otherwise be signed and then forgotten.
    """
    path = _file_for(verdict)
    draft = path.with_name(f".{path.name}.draft")
    try:
        write_whole(draft, verdict.model_dump_json().encode(), mode=0o600)
    except OSError as error:
        raise CampaignError(
            f"nothing was signed, as the verdict cannot be remembered in {home_folder()}: {error.strerror}; "
            "make room there, and try again"
        ) from None
    try:
        yield
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _file_for(verdict: PastVerdict) -> Path:
    name = _FileName(
        server=server_key(verdict.configuration),
        configuration=verdict.configuration_sha256[:_KEY_LENGTH],
        run=_run_key(verdict.run_id),
        assessment=verdict.assessment_sha256[:_KEY_LENGTH],
    )
    make_home(_FOLDER)
    return name.path


def _run_key(run_id: str) -> str:
    return sha256_of_content(run_id)[:_KEY_LENGTH]


class _FileName(NamedTuple):
    """The keys that a verdict's file is named by."""

    server: str
    configuration: str
    run: str
    assessment: str

    @property
    def path(self) -> Path:
        return home_folder() / _FOLDER / f"{'-'.join(self)}.json"

    def read(self) -> PastVerdict:
        path = self.path
        try:
            return PastVerdict.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            advice = "upgrade campaign if a newer release wrote it, or else remove it"
            raise CampaignError(f"{path} cannot be read, so an earlier verdict would go unsaid; {advice}") from None


class History:
    """The remembered verdicts as they are at the first question. One listing serves any number of questions."""

    def __init__(self) -> None:
        self._rejections: dict[str, list[PastVerdict]] = {}

    @cached_property
    def _by_run(self) -> dict[str, list[_FileName]]:
        by_run: dict[str, list[_FileName]] = {}
        with suppress(OSError):
            for found in filter(None, map(_FILE_NAME.fullmatch, os.listdir(home_folder() / _FOLDER))):
                name = _FileName(*found.groups())
                by_run.setdefault(name.run, []).append(name)
        return by_run

    def _names_of(self, run_id: str) -> list[_FileName]:
        return self._by_run.get(_run_key(run_id), [])

    def stamp_of(self, run_id: str) -> frozenset[str]:
        """A value that changes whenever another verdict on this run is remembered."""
        return frozenset(name.assessment for name in self._names_of(run_id))

    def stamp_of_configuration(self, run_id: str) -> int:
        """A value that changes whenever another verdict on any run of this run's configuration is remembered."""
        return next((self._configuration_stamps[name.configuration] for name in self._names_of(run_id)), 0)

    @cached_property
    def _configuration_stamps(self) -> dict[str, int]:
        stamps: dict[str, int] = {}
        for name in chain.from_iterable(self._by_run.values()):
            stamps[name.configuration] = stamps.get(name.configuration, 0) ^ hash(name)
        return stamps

    def has(self, folder: Path) -> bool:
        """Whether the assessment in this run's folder is remembered."""
        with suppress(CampaignError):
            sha256 = signed_pair(folder).sha256(records.ASSESSMENT)
            return any(sha256.startswith(name.assessment) for name in self._names_of(folder.name))
        return False

    def of_run(self, run_id: str) -> PastVerdict | None:
        """The verdict that stands on this run, if any is remembered."""
        return max((name.read() for name in self._names_of(run_id)), key=standing, default=None)

    @cached_property
    def promotable(self) -> list[PastVerdict]:
        """The verdicts that stand and say `promotable`, oldest run first."""
        stand = []
        for names in self._by_run.values():
            with suppress(CampaignError):  # it is reported wherever its own arm is asked about
                stand.append(max((name.read() for name in names), key=standing))
        return sorted((each for each in stand if each.status == "promotable"), key=lambda each: each.started_at or "")

    def of_arm(self, configuration_sha256: str, server: str | None = None) -> Iterator[PastVerdict]:
        """Every verdict on this configuration, or on any with this `server_key`."""
        for name in chain.from_iterable(self._by_run.values()):
            if configuration_sha256.startswith(name.configuration) or name.server == server:
                yield name.read()

    def rejections_of(self, configuration_sha256: str) -> list[PastVerdict]:
        """Every rejection of this configuration. They are read once, as a list of runs asks for each of its rows."""
        if configuration_sha256 not in self._rejections:
            verdicts = self.of_arm(configuration_sha256)
            self._rejections[configuration_sha256] = [each for each in verdicts if each.status == "rejected"]
        return self._rejections[configuration_sha256]

    def superseding(self, bundle: Bundle, run_id: str) -> PastVerdict | None:
        """The verdict on this run that the copy lacks: a rejection on any copy, or else the newest built on it."""
        newest = bundle.sha256(records.ASSESSMENT)
        held = {sha256[:_KEY_LENGTH] for sha256 in (newest, *_earlier_assessments(bundle))}
        lacking = (name.read() for name in self._names_of(run_id) if name.assessment not in held)
        later = [verdict for verdict in lacking if newest in verdict.supersedes or verdict.status == "rejected"]
        return max(later, key=standing, default=None)

    def superseding_run(self, path: Path, run_id: str) -> PastVerdict | None:
        """Like `superseding`, for a run that is not open yet."""
        if not self._names_of(run_id) or not can_be_signed(path):
            return None
        with open_run(path) as bundle:
            return self.superseding(bundle, run_id)


def standing(verdict: PastVerdict) -> tuple[bool, int, str]:
    """Orders the verdicts on one run. No later step undoes a rejection, so that comes last."""
    return verdict.status == "rejected", len(verdict.supersedes), verdict.assessed_at or ""


def rejected_since(verdict: PastVerdict, history: History) -> PastVerdict | None:
    """A rejection of the same configuration, files and packages, on a like host, signed after this run began."""
    for other in history.rejections_of(verdict.configuration_sha256):
        is_later = (other.assessed_at or "") >= (verdict.started_at or "")
        differs = verdict.fingerprint and other.fingerprint and differences(verdict.fingerprint, other.fingerprint)
        if is_later and not (differs or verdict.is_of_another_host(other)):
            return other
    return None
