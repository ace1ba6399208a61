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
    folder: Path
    arm: str | None
    started_at: str


def runs_in(runs_dir: Path, *, configuration_sha256: str | None = None) -> list[RunEntry]:
    """Oldest first."""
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
            arm = _peek(folder / records.ARM, "arm") or _peek(folder / records.ASSESSMENT, "arm")
            started_at = _peek(folder / records.RUNTIME, "started_at") or _peek(
                folder / records.ASSESSMENT, "started_at_utc"
            )
            yield RunEntry(folder, arm, started_at or "")


def configuration_of(folder: Path) -> str | None:
    return _peek(folder / records.ARM, "resolved_tts_configuration_sha256")


def _peek(path: Path, key: str) -> str | None:
    with suppress(OSError, ValueError):
        if path.is_file() and isinstance(value := json_object(path.read_bytes()).get(key), str):
            return value
    return None


def find_run(reference: str, runs_dir: Path) -> Path:
    """A folder, a zip or an assessment file."""
    path = Path(os.path.expanduser(reference))
    is_run = any(os.path.exists(path / name) for name in (records.ARM, records.ASSESSMENT))
    if reference and (is_run or (os.path.isfile(path) and path.suffix.lower() in (".zip", ".json"))):
        return path
    runs = runs_in(runs_dir)
    matches = [run for run in runs if run.folder.name == reference]
    if matches := matches or [run for run in runs if reference in (run.arm, "latest")]:
        return matches[-1].folder
    if os.path.isfile(path):  # last, as a launch script may share its arm's name
        return path
    if os.path.isdir(path):
        raise CampaignError(f"{path} is not a run: it holds no {records.ASSESSMENT}")
    advice = "`campaign list` shows them" if runs else "there are none yet, so start one or pass --runs-dir"
    raise CampaignError(f"no run matches {reference!r} in {runs_dir}; {advice}")


def whole_run(path: Path) -> Path:
    """An assessment, or its signature, inside its run stands for the run."""
    is_inside = _is_of_pair(path) and any(path.with_name(name).exists() for name in records.VERDICT_INPUTS)
    return path.parent if is_inside else path


def can_be_signed(path: Path) -> bool:
    """Unlike an assessment under another name, which has no signature beside it."""
    return path.is_dir() or is_zip(path) or _is_of_pair(path)


def open_run(path: Path) -> AbstractContextManager[Bundle]:
    """Of a pair that lies among other things, as in a downloads folder, only the pair."""
    path = whole_run(path)
    if path.is_dir() and (why := why_unsealed(path)):
        raise CampaignError(why)
    return nullcontext(signed_pair(path.parent)) if _is_of_pair(path) else open_bundle(path)


def _is_of_pair(path: Path) -> bool:
    return path.name in PAIR and path.is_file()


def require_outside_runs(output: Path) -> None:
    """Anything written inside a run changes its evidence."""
    for folder in (target := Path(os.path.realpath(output)), *target.parents):
        if all(os.path.exists(folder / name) for name in (records.ARM, records.RUNTIME)):
            raise CampaignError(f"{output} would change the evidence in {folder}; choose another place")


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def state_of(folder: Path) -> State:
    """The supervisor and the guard hold a lock on the event log for as long as either lives."""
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
    return {
        "sealed": None,
        "running": f"{folder} has no assessment yet: the run is still going; `campaign watch` follows it",
        "cut-off": f"{folder} has no {records.ASSESSMENT}; if the run was cut off, `campaign recover` seals it",
    }[state_of(folder)]


def load_assessment(path: Path) -> dict[str, Any]:
    if is_zip(path) or any(path.glob(arriving(f"{records.STEPS}/*", records.ASSESSMENT))):
        with open_bundle(path) as bundle:
            return parse_assessment(bundle.read(records.ASSESSMENT), str(path))
    if path.is_dir():
        if why := why_unsealed(path):
            raise CampaignError(why)
        path /= records.ASSESSMENT
    return parse_assessment(read_text(path, limit_bytes=LARGEST_DOCUMENT_BYTES), str(path))
