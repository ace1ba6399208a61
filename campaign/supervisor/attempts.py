"""Earlier runs of the same configuration, so that a lucky retry is visible."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from campaign.evidence.records import Attempt
from campaign.evidence.runs import Listed, load_assessment, runs_in
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole

_ELSEWHERE = ".earlier-attempts.json"
_ATTEMPTS = TypeAdapter(list[Attempt])


def earlier_attempts(runs_dir: Path, sha256: str) -> list[Attempt]:
    """As their folders state them: they are not verified here."""
    elsewhere = []
    if (path := runs_dir / f".{sha256}{_ELSEWHERE}").is_file():
        try:
            elsewhere = _ATTEMPTS.validate_json(path.read_bytes())
        except (OSError, ValueError):
            raise CampaignError(f"{path} cannot be read, so earlier attempts would go unlisted; remove it") from None
    return elsewhere + [_attempt(run) for run in runs_in(runs_dir, configuration_sha256=sha256)]


def note_attempts_elsewhere(runs_dir: Path, sha256: str, attempts: list[Attempt]) -> None:
    """For a host of a fleet, which does not hold the runs folder that its run is bound for."""
    runs_dir.mkdir(exist_ok=True)
    write_whole(runs_dir / f".{sha256}{_ELSEWHERE}", _ATTEMPTS.dump_json(attempts))


def _attempt(run: Listed) -> Attempt:
    assessment: dict[str, Any] = {"resource_gate": {}, "promotion": {}}
    with suppress(CampaignError):
        assessment = load_assessment(run.folder)
    stated = {
        "outcome": assessment.get("outcome"),
        "stop_reason": assessment["resource_gate"].get("stop_reason"),
        "promotion": assessment["promotion"].get("status"),
    }
    texts = {key: value if isinstance(value, str) else None for key, value in stated.items()}
    return Attempt(run_id=run.folder.name, started_at=run.started_at or None, **texts)


def rejected_before(attempts: Sequence[Attempt]) -> str | None:
    rejected = [attempt for attempt in attempts if attempt.promotion == "rejected"]
    if not rejected:
        return None
    last = rejected[-1]
    return (
        f"this exact configuration was rejected before, in {len(rejected)} of {len(attempts)} earlier run(s); "
        f"the last was {last.run_id} ({last.stop_reason or last.outcome})"
    )
