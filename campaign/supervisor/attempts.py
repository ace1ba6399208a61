"""Earlier runs of the same configuration, so that a lucky retry is visible."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from campaign.evidence.records import Attempt
from campaign.evidence.runs import Listed, configuration_of, load_assessment, runs_in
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


def warnings_for_queued(runs_dir: Path, names: Mapping[str, str]) -> Iterator[str]:
    """A job says this only to its log. `names` go by hash, and the runs folder is read once for them all."""
    attempts: dict[str, list[Attempt]] = {sha256: [] for sha256 in names}
    for run in runs_in(runs_dir):
        if (sha256 := configuration_of(run.folder) or "") in attempts:
            attempts[sha256].append(_attempt(run))
    for sha256, earlier in attempts.items():
        if warning := rejected_before(earlier):
            yield f"campaign: {names[sha256]}: {warning}"


def rejected_before(attempts: Sequence[Attempt]) -> str | None:
    rejected = [attempt for attempt in attempts if attempt.promotion == "rejected"]
    if not rejected:
        return None
    last = rejected[-1]
    return (
        f"this exact configuration was rejected before, in {len(rejected)} of {len(attempts)} earlier run(s); "
        f"the last was {last.run_id} ({last.stop_reason or last.outcome})"
    )
