"""Earlier runs of the same configuration, or nearly, so that a lucky retry is visible."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from campaign.arms.frozen import FrozenArm
from campaign.assessment.fingerprint import differences
from campaign.custody.history import History, PastVerdict, StatedVerdict, remember, server_key, standing, verdict_in
from campaign.evidence import records
from campaign.evidence.fingerprint import Fingerprint
from campaign.evidence.records import Attempt
from campaign.evidence.runs import RunEntry, configuration_of, is_sizing, runs_in
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole

_ELSEWHERE = ".earlier-attempts.json"
_MOST_DIFFERENCES = 20  # or one upgrade would add every package to each of a thousand attempts
_ATTEMPTS = TypeAdapter(list[Attempt])


def earlier_attempts(runs_dir: Path, arm: FrozenArm, fingerprint: Fingerprint | None = None) -> list[Attempt]:
    """This user's runs of this hash, wherever they are kept, and rejected runs of the same server under other limits.

    Oldest first. A run that only the runs folder knew, such as an earlier release's, is remembered from now on.
    Given this run's `fingerprint`, each also names the files and packages in which it differs.
    """
    sha256, server = arm.resolved_tts_configuration_sha256, server_key(arm.configuration)
    history = History()

    def is_alike(run: RunEntry) -> bool:
        return configuration_of(run.folder) == sha256 or _server_of(run.folder) == server

    stated, unsealed = _read_runs(run for run in runs_in(runs_dir) if is_alike(run) and not history.has(run.folder))
    for each in stated:
        remember(each)  # if the home is full, the next run finds it here again
    verdicts = [each.verdict for each in stated]
    attempts = _attempts_elsewhere(runs_dir, sha256)
    attempts += [_without_a_verdict(run) for run in unsealed if configuration_of(run.folder) == sha256]
    for verdict in _one_for_each_run([*verdicts, *history.of_arm(sha256, server)]):
        if verdict.configuration_sha256 == sha256 or verdict.status == "rejected":
            attempts.append(_attempt(verdict, _differences(verdict, arm, fingerprint)))
    attempts.sort(key=lambda attempt: attempt.promotion == "rejected")  # of two words on one run, a rejection stands
    by_run = {attempt.run_id: attempt for attempt in attempts}
    return sorted(by_run.values(), key=lambda attempt: (attempt.started_at or "", attempt.run_id))


def with_other_files(attempts: Sequence[Attempt], arm: FrozenArm, fingerprint: Fingerprint) -> list[Attempt]:
    """Compares the attempts with this run's files and packages again, for the seal, which knows more of them."""
    compared, history = [], History()
    for attempt in attempts:
        verdict = history.of_run(attempt.run_id)
        if verdict and verdict.fingerprint:
            attempt = attempt.model_copy(update={"differences": _differences(verdict, arm, fingerprint)})
        compared.append(attempt)
    return compared


def _differences(verdict: PastVerdict, arm: FrozenArm, fingerprint: Fingerprint | None) -> list[str]:
    """The settings, files and packages in which an earlier run differs from this one."""
    named = other_settings(verdict, arm)
    if not (verdict.fingerprint and fingerprint):
        return named
    named += differences(verdict.fingerprint, fingerprint)
    if len(named) <= _MOST_DIFFERENCES:
        return named
    return [*named[:_MOST_DIFFERENCES], f"{len(named) - _MOST_DIFFERENCES} more"]


def _server_of(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        return server_key(FrozenArm.model_validate_json((folder / records.ARM).read_bytes()).configuration)
    return None


def _read_runs(runs: Iterable[RunEntry]) -> tuple[list[StatedVerdict], list[RunEntry]]:
    """The verdicts that these runs state, unverified, and the runs that have none to read. Sizing is no attempt."""
    verdicts, unsealed = [], []
    for run in runs:
        if is_sizing(run.folder):
            continue
        try:
            verdicts.append(verdict_in(run.folder))
        except CampaignError:
            unsealed.append(run)
    return verdicts, unsealed


def _one_for_each_run(verdicts: Iterable[PastVerdict]) -> list[PastVerdict]:
    return list({verdict.run_id: verdict for verdict in sorted(verdicts, key=standing)}.values())


def _attempt(verdict: PastVerdict, differences: list[str]) -> Attempt:
    stated = verdict.model_dump(include={"run_id", "started_at", "outcome", "stop_reason", "fingerprint_sha256"})
    return Attempt(**stated, promotion=verdict.status, differences=differences)


def _without_a_verdict(run: RunEntry) -> Attempt:
    return Attempt(
        run_id=run.folder.name, started_at=run.started_at or None, outcome=None, stop_reason=None, promotion=None
    )


def other_settings(verdict: PastVerdict, arm: FrozenArm) -> list[str]:
    """The keys of the arm that differ. Their values are left out, as they may be private."""
    if verdict.configuration_sha256 == arm.resolved_tts_configuration_sha256:
        return []
    if not verdict.configuration:
        return ["a setting, an asset or the corpus"]
    before, now = _settings(verdict.configuration), _settings(arm.configuration)
    keys = sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))
    return [key.removesuffix("_sha256") for key in keys] or ["a value that is not published"]


def _settings(configuration: dict[str, Any]) -> dict[str, Any]:
    """A configuration by dotted key, one table deep."""
    flat: dict[str, Any] = {}
    for name, value in configuration.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def _attempts_elsewhere(runs_dir: Path, sha256: str) -> list[Attempt]:
    if not (path := runs_dir / f".{sha256}{_ELSEWHERE}").is_file():
        return []
    try:
        return _ATTEMPTS.validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise CampaignError(f"{path} cannot be read, so earlier attempts would go unlisted; remove it") from None


def note_attempts_elsewhere(runs_dir: Path, sha256: str, attempts: list[Attempt]) -> None:
    """Leaves the attempts for a fleet host's next run, as that host lacks the runs folder that lists them."""
    runs_dir.mkdir(exist_ok=True)
    write_whole(runs_dir / f".{sha256}{_ELSEWHERE}", _ATTEMPTS.dump_json(attempts))


def warnings_ahead(runs_dir: Path, names: Mapping[str, str]) -> Iterator[str]:
    """Warns of each arm that is about to be queued and was rejected before. `names` go by hash."""
    history = History()
    alike = (run for run in runs_in(runs_dir) if configuration_of(run.folder) in names)
    stated, _ = _read_runs(run for run in alike if not history.has(run.folder))
    verdicts = [each.verdict for each in stated]
    for sha256, name in names.items():
        in_folder = [verdict for verdict in verdicts if verdict.configuration_sha256 == sha256]
        known = _one_for_each_run([*in_folder, *history.of_arm(sha256)])
        known.sort(key=lambda verdict: verdict.started_at or "")
        if warning := rejected_before([_attempt(verdict, []) for verdict in known]):
            yield f"campaign: {name}: {warning}"


def rejected_before(attempts: Sequence[Attempt]) -> str | None:
    """A warning, if any of these attempts was rejected."""
    same = [attempt for attempt in attempts if not attempt.differences]
    if rejected := [attempt for attempt in same if attempt.promotion == "rejected"]:
        return (
            f"this exact configuration was rejected before, in {len(rejected)} of {len(same)} earlier run(s); "
            f"the last was {rejected[-1].described}"
        )
    if rejected := [attempt for attempt in attempts if attempt.promotion == "rejected"]:
        return f"nearly this configuration was rejected before, in {rejected[-1].described}"
    return None
