"""Hides the secrets and listeners' names that a run of an earlier release may hold. It may be a stranger's. Pure."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from campaign.arms.secrets import (
    REMARKS,
    masked_overrides,
    masked_settings,
    override_settings,
    secrets_in,
    variables_used_as_secrets,
)
from campaign.arms.settings import Setting, settings_in
from campaign.evidence.steps import name_key, pseudonym
from campaign.support.privacy import KnownSecrets
from campaign.support.secret_values import MASK

# The corpus's words, and what was heard: a text may well read "your password: abc123".
_SPOKEN = re.compile(r"text|heard|diff|findings|reviews|flagged_cases|run_flags|category|\w*case_ids?")
_DIGESTS_OF_THE_ARM = ("resolved_tts_configuration_sha256", "fingerprint_sha256")
_HOLDS_LISTENERS = ("listener", "listeners", "reviewed_first")
_PSEUDONYM = re.compile(r"listener [0-9]+")


class RunSecrets:
    """Learns a run's secrets from its `arm.json`, `runtime.json` and assessment, any of which may be None."""

    def __init__(self, arm: Any = None, runtime: Any = None, assessment: Any = None) -> None:
        variables = {name: value for name, value in _table(runtime, "variables").items() if isinstance(value, str)}
        self._variables: set[str] = set()
        values: list[str] = []
        with suppress(RecursionError):
            self._variables = variables_used_as_secrets(_table(arm, "configuration"), variables)
            values += secrets_in([*_settings_of(arm), *_settings_of(_table(assessment, "declared"))])
            values += secrets_in(settings_in({"vars": variables}))
        self._known = KnownSecrets([*values, *(variables[name] for name in self._variables)])
        self._is_guessable = has_guessable_secret(arm)

    def shown(self, document: Any) -> Any:
        """An arm or an assessment as a page may show it: masked, and with no hash that would give a secret away."""
        masked = self.masked(document)
        if not (self._is_guessable and isinstance(masked, dict)):
            return masked
        return masked | {key: MASK for key in _DIGESTS_OF_THE_ARM if masked.get(key)}

    def masked(self, document: Any) -> Any:
        """Any of the run's documents, rows or texts, with each secret as [secret]. None if it is nested too deep."""
        try:
            return self._masked(document, "")
        except RecursionError:
            return None

    def _masked(self, value: Any, key: str) -> Any:
        if isinstance(value, str):
            return self._known.masked(value)
        if isinstance(value, list):
            return [self._masked(item, "") for item in value]
        if not isinstance(value, dict):
            return value
        if key == "configuration":
            return masked_settings(value, self._known)
        if key == "overrides":
            return masked_overrides(value, self._known)
        if key == "variables":
            used = dict.fromkeys(self._variables & value.keys(), MASK)
            return masked_settings({"vars": value}, self._known)["vars"] | used
        masked = {name: item if _SPOKEN.fullmatch(name) else self._masked(item, name) for name, item in value.items()}
        return masked | masked_settings({name: value[name] for name in REMARKS if name in value}, self._known)


def has_guessable_secret(arm: Any) -> bool:
    """Whether the hash in this `arm.json` would confirm a guess at a secret, whether that is masked or as typed."""
    redactions = arm.get("redactions") if isinstance(arm, dict) else None
    entries = redactions if isinstance(redactions, list) else []
    if any(isinstance(entry, dict) and entry.get("guessable") for entry in entries):
        return True
    with suppress(RecursionError):
        return any(setting.is_guessable(KnownSecrets()) for setting in settings_in(_table(arm, "configuration")))
    return False


def without_listeners(document: Any) -> Any:
    """An assessment or a `listening.json`, with pseudonyms for listeners' names, and without their notes."""
    given: dict[str, str] = {}

    def hidden(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: item if name == "control" else hidden(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [hidden(item, key) for item in value]
        if key in _HOLDS_LISTENERS and isinstance(value, str) and not _PSEUDONYM.fullmatch(value):
            return given.setdefault(name_key(value), pseudonym(len(given) + 1))
        return None if key == "note" else value

    if not isinstance(document, dict):
        return document
    try:
        sections = [key for key in ("independent_quality", "reviews", "poll") if key in document]
        return document | {key: hidden(document[key], key) for key in sections}
    except RecursionError:
        return None


def _settings_of(arm: Any) -> Iterator[Setting]:
    if isinstance(arm, dict):
        yield from settings_in(_table(arm, "configuration") | {name: arm.get(name) for name in REMARKS})
        yield from override_settings(_table(arm, "overrides"))


def _table(document: Any, key: str) -> dict[str, Any]:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}
