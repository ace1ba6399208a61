"""The runs in a runs folder, and what a user means by RUN. Reads only."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from campaign.evidence import records
from campaign.evidence.bundle import LARGEST_DOCUMENT_BYTES, Bundle, open_bundle, signed_pair
from campaign.evidence.reader import parse_assessment
from campaign.evidence.records import PAIR, arriving
from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from campaign.support.validation import json_object

State = Literal["sealed", "running", "cut-off"]


class RunEntry(NamedTuple):
    """A run in a runs folder, and what little is read to find and order it."""

    folder: Path
    arm: str | None
    started_at: str


def runs_in(runs_dir: Path, *, configuration_sha256: str | None = None) -> list[RunEntry]:
    """The runs in a runs folder, or only those of one frozen configuration. Oldest first."""
    return sorted(_listed(runs_dir, configuration_sha256), key=lambda run: (run.started_at, run.folder.name))


def _listed(runs_dir: Path, sha256: str | None) -> Iterator[RunEntry]:
    try:
        folders = [path for path in runs_dir.iterdir() if not path.name.startswith(".")]
    except FileNotFoundError:
        return
    except OSError as error:
        raise CampaignError(f"{runs_dir}: {error.strerror}") from None
    for folder in folders:
        if sha256 and configuration_of(folder) != sha256:
            continue
        if (folder / records.ARM).is_file() or (folder / records.ASSESSMENT).is_file():
            assessment = folder / records.ASSESSMENT
            arm = _text_in(folder / records.ARM, "arm") or _text_in(assessment, "arm")
            started_at = _text_in(folder / records.RUNTIME, "started_at") or _text_in(assessment, "started_at_utc")
            yield RunEntry(folder, arm, started_at or "")


def configuration_of(folder: Path) -> str | None:
    """The hash of the run's frozen configuration."""
    return _text_in(folder / records.ARM, "resolved_tts_configuration_sha256")


def is_sizing(folder: Path) -> bool:
    """Whether the run is a launch of `campaign size`, and so no attempt to qualify its arm."""
    with suppress(OSError, ValueError):
        return bool(json_object((folder / records.RUNTIME).read_bytes()).get("sizing"))
    return False


def _text_in(path: Path, key: str) -> str | None:
    """One text value of a JSON file, if the file can be read and has it."""
    with suppress(OSError, ValueError):
        value = json_object(path.read_bytes()).get(key) if path.is_file() else None
        return value if isinstance(value, str) else None
    return None


def find_run(reference: str, runs_dir: Path) -> Path:
    """The folder, zip or assessment file that a path, a run id, an arm's name or `latest` stands for."""
    path = Path(os.path.expanduser(reference))
    is_run = any(os.path.exists(path / name) for name in (records.ARM, records.ASSESSMENT))
    is_zip_or_json = os.path.isfile(path) and path.suffix.lower() in (".zip", ".json")
    if reference and (is_run or is_zip_or_json):
        return path
    runs = runs_in(runs_dir)
    by_id = [run for run in runs if run.folder.name == reference]
    by_arm = [run for run in runs if reference in (run.arm, "latest")]
    if matches := by_id or by_arm:
        return matches[-1].folder
    if os.path.isfile(path):  # last, as a launch script may share its arm's name
        return path
    if os.path.isdir(path):
        raise CampaignError(f"{path} is not a run: it holds no {records.ASSESSMENT}")
    advice = "`campaign list` shows them" if runs else "there are none yet, so start one or pass --runs-dir"
    raise CampaignError(f"no run matches {reference!r} in {runs_dir}; {advice}")


def whole_run(path: Path) -> Path:
    """The run's folder, for an assessment or a signature that lies inside it. Any other path is left as it is."""
    is_inside = _is_of_pair(path) and any(path.with_name(name).exists() for name in records.VERDICT_INPUTS)
    return path.parent if is_inside else path


def can_be_signed(path: Path) -> bool:
    """Whether a signature can go with this path. An assessment under another name has none beside it."""
    return path.is_dir() or is_zip(path) or _is_of_pair(path)


def open_run(path: Path) -> AbstractContextManager[Bundle]:
    """Opens a sealed run. Of a signed pair that lies among other things, as in a downloads folder, only the pair."""
    path = whole_run(path)
    if path.is_dir() and (why := why_unsealed(path)):
        raise CampaignError(why)
    return nullcontext(signed_pair(path.parent)) if _is_of_pair(path) else open_bundle(path)


def _is_of_pair(path: Path) -> bool:
    return path.name in PAIR and path.is_file()


def require_outside_runs(output: Path) -> None:
    """Refuses to write inside a run, as that would change its evidence."""
    target = Path(os.path.realpath(output))
    for folder in (target, *target.parents):
        if all(os.path.exists(folder / name) for name in (records.ARM, records.RUNTIME)):
            raise CampaignError(f"{output} would change the evidence in {folder}; choose another place")


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def state_of(folder: Path) -> State:
    """Whether a run is sealed, going or cut off. Its supervisor and guard lock the event log while either lives."""
    try:
        if not (folder / records.ASSESSMENT).exists():
            with (folder / records.EVENTS).open("rb") as events:
                fcntl.flock(events, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return "running"
    except OSError:
        pass
    return "sealed" if (folder / records.ASSESSMENT).exists() else "cut-off"


def why_unsealed(folder: Path) -> str | None:
    """A sentence on why the run has no assessment, and what to do. None if it has one."""
    return {
        "sealed": None,
        "running": f"{folder} has no assessment yet: the run is still going; `campaign watch` follows it",
        "cut-off": f"{folder} has no {records.ASSESSMENT}; if the run was cut off, `campaign recover` seals it",
    }[state_of(folder)]


def has_step_arriving(folder: Path) -> bool:
    """Whether a step has brought an assessment that has yet to replace the one at the top."""
    return any(folder.glob(arriving(f"{records.STEPS}/*", records.ASSESSMENT)))


def load_assessment(path: Path) -> dict[str, Any]:
    """The newest assessment of a run, or the one in a file. It is not verified."""
    if is_zip(path) or has_step_arriving(path):
        with open_bundle(path) as bundle:
            return parse_assessment(bundle.read(records.ASSESSMENT), str(path))
    if path.is_dir():
        if why := why_unsealed(path):
            raise CampaignError(why)
        path /= records.ASSESSMENT
    return parse_assessment(read_text(path, limit_bytes=LARGEST_DOCUMENT_BYTES), str(path))
