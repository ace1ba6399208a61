"""Keeps each model in the form that its runtime loads, so that it is converted only once."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Lock

from campaign.support.errors import CampaignError
from campaign.support.files import PARTIAL_SUFFIX, sha256_of, sha256_of_content, sync_path
from campaign.support.home import make_home

Convert = Callable[[Path], None]  # writes the converted files into a folder

_ONE_THREAD = Lock()


def converted(name: str, source: Sequence[object], convert: Convert, tell: Callable[[str], None]) -> Path:
    """The folder of a converted model. `source` is all that decides its content: a version, and the files' hashes.

    The caller holds the run lock, so no other process is converting into this home.
    """
    folder = make_home("models") / sha256_of_content(source)[:32]
    try:
        with _ONE_THREAD:
            if not _is_intact(folder):
                tell(f"converting {name}, once")
                _replace(folder, convert)
    except OSError as error:
        raise CampaignError(f"{folder}: {error.strerror}; free some space, or set CAMPAIGN_HOME") from None
    return folder


def _replace(folder: Path, convert: Convert) -> None:
    partial = folder.with_suffix(PARTIAL_SUFFIX)
    for leftover in (partial, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    try:
        convert(partial)
        (partial / ".sha256").write_text(_digest(partial))
        partial.rename(folder)
        sync_path(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_intact(folder: Path) -> bool:
    """Whether a converted copy is unchanged, as it must be for the record to name the published weights."""
    return (folder / ".sha256").is_file() and (folder / ".sha256").read_bytes() == _digest(folder).encode()


def _digest(folder: Path) -> str:
    hashes = {}
    for path in folder.glob("[!.]*"):
        with path.open("rb") as file:
            hashes[path.name] = sha256_of(file)
    return sha256_of_content(hashes)
