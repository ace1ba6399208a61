"""Listeners' names and notes, for the owner's terminal. Never for a report or a page, which others may see."""

from pathlib import Path
from typing import Any

from campaign.evidence.listeners import Roster, read_roster
from campaign.evidence.runs import is_zip
from campaign.support.errors import CampaignError
from campaign.views.model.loose import Loose

_LISTS_OF_LISTENERS = ("listeners", "reviewed_first", "off_list", "awaited", "excused")


def with_names(assessment: Loose, path: Path) -> Loose:
    """A copy with names in place of pseudonyms, and the notes, where the run at `path` has them."""
    quality = assessment["independent_quality"]
    has_pseudonyms = (assessment["rules_version"].number or 0) >= 3
    was_listened_to = quality["listening"].value or any(case["reviews"].value for case in quality["flagged_cases"])
    if not (has_pseudonyms and (was_listened_to or quality["blind_test"].value) and (path.is_dir() or is_zip(path))):
        return assessment
    try:
        roster = read_roster(path)
    except CampaignError:  # `verify` says what is wrong; the pseudonyms still tell the listeners apart
        return assessment
    notes = dict(roster.notes)
    named = _named(quality.value, roster, notes)
    named["notes"] = [
        {"listener": roster.names.get(listener, listener), "case_id": case_id, "note": text}
        for (listener, case_id), text in notes.items()
        if text
    ]
    return Loose(assessment.value | {"independent_quality": named})


def _named(value: Any, roster: Roster, notes: dict[tuple[str, str], str]) -> Any:
    """Each note that belongs to a review is moved from `notes` into it."""
    if isinstance(value, list):
        return [_named(item, roster, notes) for item in value]
    if not isinstance(value, dict):
        return value
    named = {key: _named(item, roster, notes) for key, item in value.items()}
    for key in _LISTS_OF_LISTENERS:
        if isinstance(value.get(key), list):
            named[key] = [roster.names.get(str(each), each) for each in value[key]]
    if isinstance(listener := value.get("listener"), str):
        named["listener"] = roster.names.get(listener, listener)
        if "verdict" in value:
            named["note"] = notes.pop((listener, str(value.get("case_id"))), None)
    return named
