"""A qualification's answer: its exit status, and the file beside the runs that holds it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from campaign.comparison.qualification import Qualification, Recommendation
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, sha256_of_content, write_whole
from campaign.support.outcomes import NONE_QUALIFIES, REFUSED, WAITING

_LONGEST_NAME = 80


def exit_status_of(recommendation: Recommendation) -> int:
    if recommendation.status != "waiting":
        return 0 if recommendation.arm else NONE_QUALIFIES
    awaited = {each.standing for each in recommendation.candidates if each.arm in recommendation.awaited}
    return REFUSED if "needs_checks" in awaited else WAITING


def answer_path(runs_dir: Path, arms: Sequence[str]) -> Path:
    """The same for the same arms, in any order."""
    name = "+".join(re.sub(r"[^A-Za-z0-9_-]+", "-", arm).strip("-") or "arm" for arm in sorted(arms))
    if len(name) > _LONGEST_NAME or name != "+".join(sorted(arms)):
        name = f"{name[:_LONGEST_NAME]}-{sha256_of_content(sorted(arms))[:8]}"
    return runs_dir / f"{name}.qualification.json"


def save(result: Qualification, stored: Path) -> None:
    try:
        stored.parent.mkdir(parents=True, exist_ok=True)
        write_whole(stored, pretty_json(result.document()).encode())
    except OSError as error:
        raise CampaignError(f"{stored}: {error.strerror}; mend that, and the same command goes on") from None


def stored_answer(stored: Path) -> Qualification | None:
    with suppress(OSError, ValueError):
        return Qualification.model_validate_json(stored.read_bytes())
    return None


def unfinished_since(stored: Path) -> str | None:
    """When the qualification began that is stored here, if it has no answer yet."""
    earlier = stored_answer(stored)
    return earlier.began_at if earlier and earlier.exit_status not in (0, NONE_QUALIFIES) else None
