"""Secrets that a stored run holds, as one made before they were masked may. Its files may be a stranger's. Pure."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from campaign.arms.secrets import (
    masked_overrides,
    masked_settings,
    override_settings,
    secrets_in,
    variables_used_as_secrets,
)
from campaign.arms.settings import Setting, settings_in
from campaign.support.privacy import KnownSecrets
from campaign.support.secret_patterns import MASK

_SPOKEN = ("text", "heard", "diff", "flagged_cases", "case_id", "category")  # the corpus's words, and what was heard
_REMARKS = ("description", "remedy")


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

    def masked(self, document: Any) -> Any:
        """Any of the run's documents, rows or texts, with each secret as [secret]."""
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
        masked = {name: item if name in _SPOKEN else self._masked(item, name) for name, item in value.items()}
        return masked | masked_settings({name: value[name] for name in _REMARKS if name in value}, self._known)


def _settings_of(arm: Any) -> Iterator[Setting]:
    if isinstance(arm, dict):
        yield from settings_in(_table(arm, "configuration") | {name: arm.get(name) for name in _REMARKS})
        yield from override_settings(_table(arm, "overrides"))


def _table(document: Any, key: str) -> dict[str, Any]:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}
