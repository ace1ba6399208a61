"""What differs between two runs in their packages, files, settings and host. Pure."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from campaign.arms.layers import Keys, join_key
from campaign.assessment.fingerprint import differences, file_name
from campaign.comparison.conditions import kind_of_host
from campaign.comparison.upgrade import Change
from campaign.custody.publishing import without_secrets
from campaign.custody.verified import VerifiedRun


def changes_between(baseline: VerifiedRun, candidate: VerifiedRun) -> list[Change]:
    """The packages that the command names come first, and those that only came or went last."""
    baseline, candidate = without_secrets(baseline), without_secrets(candidate)
    before, after = baseline.evidence.arm.configuration, candidate.evidence.arm.configuration
    changes = [*_in_what_served(baseline, candidate), *_in_settings(before, after)]
    if kind_of_host(baseline) != kind_of_host(candidate):
        changes.append(Change(kind="host", words="the baseline ran on another kind of host"))
    command = " ".join(candidate.evidence.arm.parsed().server.command or ()).lower()

    def rank(change: Change) -> int:
        if change.kind != "package":
            return 1
        if " went from " not in change.words:
            return 3
        family = change.words.removeprefix("package ").replace("_", " ").split()[0]
        return 0 if family.lower() in command else 2

    return sorted(dict.fromkeys(changes), key=rank)


def _in_what_served(baseline: VerifiedRun, candidate: VerifiedRun) -> Iterator[Change]:
    before, after = baseline.evidence.fingerprint, candidate.evidence.fingerprint
    if not (before and after):
        yield Change(kind="file", words="the baseline has no fingerprint, so its files and packages are not known")
        return
    for words in differences(before, after):
        if words.startswith(("package ", "Python ", "the image ")):
            yield Change(kind="package", words=words)
        else:
            yield Change(kind="setting" if words.startswith("variable ") else "file", words=words)


def changed_values(before: Any, after: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any, Any]]:
    """Each place at which two configurations differ, with both values."""
    if isinstance(before, dict | None) and isinstance(after, dict | None):
        before, after = before or {}, after or {}
        for key in sorted(before.keys() | after.keys()):
            yield from changed_values(before.get(key), after.get(key), (*keys, key))
    elif before != after:
        yield keys, before, after


def _in_settings(before: dict[str, Any], after: dict[str, Any]) -> Iterator[Change]:
    for keys, old, new in changed_values(before, after):
        if keys[0] == "assets":
            what = "changed" if old and new else "was added" if new else "was removed"
            yield Change(kind="file", words=f"{file_name(keys[-1])} {what}")
        else:
            old, new = _differing_words(old, new) if keys == ("server", "command") and old and new else (old, new)
            yield Change(kind="setting", words=f"{join_key(keys)} went from {_shown(old)} to {_shown(new)}")


def _differing_words(before: list[str], after: list[str]) -> tuple[str, str]:
    """Of two commands, only the parts that differ."""
    spans = [span for tag, *span in SequenceMatcher(None, before, after).get_opcodes() if tag != "equal"]
    old, new = [before[start:end] for start, end, _, _ in spans], [after[start:end] for _, _, start, end in spans]
    return " ... ".join(map(" ".join, filter(None, old))), " ... ".join(map(" ".join, filter(None, new)))


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
