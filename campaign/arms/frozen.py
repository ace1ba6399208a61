"""The canonical form of an arm, its hash, and `arm.json`, which holds both."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from campaign.arms.measurement import Compatibility, Load, Playout, Service
from campaign.arms.model import Arm, Remedy
from campaign.arms.neighbours import FrozenNeighbour
from campaign.arms.policy import Policy
from campaign.arms.secrets import masked_overrides, masked_settings, typed_secrets
from campaign.arms.settings import Place, Setting, map_settings
from campaign.arms.transcription import Transcription
from campaign.corpora.corpus import Case, corpus_sha256
from campaign.support.files import sha256_of_content
from campaign.support.privacy import without_names
from monitors.gates import DEFAULT_LIMITS, STALL

_FREE_TEXT = {
    *(("server", key) for key in ("command", "url", "cwd", "env", "stop_command", "setup")),
    ("request", "body"),
    ("request", "headers"),
    ("codec", "python"),
    ("compatibility", "probe_body"),
    ("attestation", "expect"),
    ("transcription", "model"),
    ("transcription", "endpoint"),
}
_LATER_OF_THE_REQUEST = {"send_files_as", "words_per_s", "audio_field", "headers", "headers_env"}


class FrozenServer(BaseModel, frozen=True):
    command: list[str] | None
    url: str | None
    stop_command: list[str] | None


class FrozenRequest(BaseModel, frozen=True):
    body: dict[str, Any]


class FrozenVoice(BaseModel, frozen=True):
    reference: list[str] = []  # the hash of each recording


class Configuration(BaseModel, frozen=True):
    """The parts of the canonical form that a verdict depends on."""

    server: FrozenServer
    request: FrozenRequest
    gates: dict[str, int | float | None]
    corpus_sha256: str
    neighbours: list[FrozenNeighbour] = []
    playout: Playout = Playout()
    service: Service = Service()
    compatibility: Compatibility = Compatibility()
    load: Load = Load()
    transcription: Transcription = Transcription()
    voice: FrozenVoice = FrozenVoice()
    promotion: Policy = Policy()

    @property
    def limits(self) -> dict[str, float]:
        gates = {STALL.name: DEFAULT_LIMITS[STALL.name], **self.gates}  # its default is not in the canonical form
        return {name: limit for name, limit in gates.items() if limit is not None}


class Redaction(BaseModel, frozen=True):
    place: Place
    sha256: str  # of the text as it was typed
    guessable: bool = Field(False, exclude_if=lambda flag: not flag)  # the digest would give a short secret away


class FrozenArm(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    arm: str
    resolved_tts_configuration_sha256: str
    corpus_sha256: str
    cases: int
    configuration: dict[str, Any]  # the only part that is hashed
    redactions: list[Redaction]
    asset_origins: dict[str, dict[str, str | None]]
    description: str | None
    remedy: Remedy | None
    parent_run: str | None = None
    overrides: dict[str, Any] = {}  # by dotted key; null for one that was removed

    def parsed(self) -> Configuration:
        return Configuration.model_validate(self.configuration)

    def has_its_hash(self) -> bool:
        """Whether the stored configuration gives the stored hash."""
        return _hash(self.configuration, self.redactions) == self.resolved_tts_configuration_sha256


def freeze(
    name: str,
    arm: Arm,
    cases: Sequence[Case],
    assets: Mapping[str, Mapping[str, str]],
    overrides: dict[str, Any],
    reference: Collection[str] = (),
) -> FrozenArm:
    """Hashes an arm as it was typed, and makes the copy for arm.json, without secrets or this machine's names."""
    configuration, redactions = _canonical_form(arm, corpus_sha256(cases), assets), []
    if reference:
        configuration["voice"] = {"reference": sorted(reference)}
    known = typed_secrets(arm, overrides)

    def redact(setting: Setting) -> Any:
        if not isinstance(text := setting.value, str):
            return text
        public = setting.masked(known)
        public = without_names(public) if setting.place[:2] in _FREE_TEXT else public
        if public != text:
            redactions.append(
                Redaction(place=setting.place, sha256=_digest(text), guessable=setting.is_guessable(known))
            )
        return public

    remarks = arm.model_dump(include={"description", "remedy", "parent_run"})
    return FrozenArm(
        arm=name,
        resolved_tts_configuration_sha256=_hash(configuration, []),
        corpus_sha256=configuration["corpus_sha256"],
        cases=len(cases),
        configuration=map_settings(configuration, redact),
        redactions=redactions,
        asset_origins={n: {"repo": a.repo, "revision": a.revision} for n, a in arm.assets.items() if a.repo},
        overrides=_without_names(masked_overrides(overrides, known)),
        **_without_names(masked_settings(remarks, known)),
    )


def _without_names(value: Any) -> Any:
    return _map_texts(value, lambda place, text: text if place == ("remedy", "field") else without_names(text))


def _hash(configuration: dict[str, Any], redactions: Sequence[Redaction]) -> str:
    """Hashes a canonical form. Each text enters by its digest, so hiding one neither moves the hash nor blinds it."""
    hidden = {redaction.place: redaction.sha256 for redaction in redactions}
    return sha256_of_content(_map_texts(configuration, lambda place, text: hidden.get(place) or _digest(text)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _map_texts(value: Any, change: Callable[[Place, str], str], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change, (*place, index)) for index, item in enumerate(value)]
    return change(place, value) if isinstance(value, str) else value


def _canonical_form(arm: Arm, corpus: str, assets: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """The part of an arm that is hashed. It is spelled out key by key, because users keep these hashes.

    A key added later must be left out while it has the value that gives the old behaviour.
    """
    server, request, gates = arm.server, arm.request, arm.gates
    return {
        "canonical_version": 1,
        "corpus_sha256": corpus,
        "assets": {name: dict(files) for name, files in assets.items()},
        "server": {
            "command": server.command,
            "url": server.url,
            "cwd": server.cwd,
            "env": server.env,
            "pass_env": sorted(set(server.pass_env)),
            "port": server.port,
            "ready_path": server.ready_path,
            "ready_timeout_s": server.ready_timeout_s,
            "stop_command": server.stop_command,
        }
        | server.model_dump(mode="json", include={"setup", "allocator_path"}, exclude_defaults=True),
        "request": {
            "protocol": request.protocol,
            "path": request.format.path,
            "text_field": request.format.text_field,
            "body": request.body,
            "timeout_s": request.timeout_s,
            "cold_timeout_s": request.cold_timeout_s,
            "sample_rate": request.sample_rate,
            "api_key_env": request.api_key_env,
            "max_response_size": request.max_response_size,
        }
        | request.model_dump(include=_LATER_OF_THE_REQUEST, exclude_defaults=True)
        | ({"case_fields": request.renamed_fields} if request.renamed_fields else {}),
        "gates": gates.model_dump(include={"max_swap_growth", "min_free_percent", "max_server_memory"})
        | gates.model_dump(exclude_defaults=True),
    } | _later_tables(arm)


def _later_tables(arm: Arm) -> dict[str, Any]:
    """The tables added since the first release, each with only the keys that differ from their defaults."""
    names = ("playout", "service", "codec", "compatibility", "attestation", "load", "transcription", "promotion")
    tables = {name: table.beyond_defaults() for name in names if (table := getattr(arm, name))}
    tables["compatibility"].pop("sources", None)  # remarks about the server, which change nothing that is run
    neighbours = [neighbour.frozen().model_dump() for neighbour in arm.neighbours]
    return {name: keys for name, keys in (*tables.items(), ("neighbours", neighbours)) if keys}
