"""Model files, from a folder or from Hugging Face, and the hash of each."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from campaign.arms.model import Asset
from campaign.support.errors import CampaignError
from campaign.support.file_hashes import sha256_of_file

_LITTER = (".git", ".cache", "__pycache__", ".DS_Store")
_MOST_FILES = 100_000

OnDownload = Callable[[float, float | None], None]  # bytes so far, and in all
_on_download: ContextVar[OnDownload | None] = ContextVar("on_download", default=None)


@contextmanager
def reporting_downloads(on_download: OnDownload) -> Iterator[None]:
    """Tells of the downloads that this block makes, for a caller who has no terminal for their bars."""
    token = _on_download.set(on_download)
    try:
        yield
    finally:
        _on_download.reset(token)


class Fetched(NamedTuple):
    """Where an asset is on this machine, and what it holds."""

    path: Path
    sha256: dict[str, str]  # by name inside the folder; "." for an asset that is one file


def fetch_asset(asset: Asset, arm_dir: Path, *, offline: bool = False) -> Fetched:
    """Finds or downloads an asset, and hashes its files. The caller puts the asset's name before any error."""
    try:
        if asset.path:
            root = Path(os.path.normpath(arm_dir / Path(os.path.expanduser(asset.path))))
            if not root.exists():
                raise CampaignError(f"there is no file or folder {root}; the path is relative to the arm")
            names = list(_files_below(root)) if root.is_dir() else ["."]
        else:
            root, names = _download(asset, offline)
        if not names:
            raise CampaignError(f"{root} holds no files")
        hashes = {name: _hash(root / name) for name in sorted(names)}
    except OSError as error:
        raise CampaignError(f"{error.filename}: {error.strerror}") from None
    for name, expected in (asset.sha256 or {}).items():
        if hashes[name] != expected:
            raise CampaignError(
                f"{root / name} has the SHA-256 {hashes[name]}, not the arm's {expected}; correct the arm, "
                f"or delete {(root / name).resolve()} to fetch it again"
            )
    return Fetched(root, hashes)


def fetch_again(asset: Asset, arm_dir: Path, before: Fetched, *, offline: bool = False) -> Fetched:
    """Fetches an asset as it was before. Raises CampaignError if any file has changed."""
    if asset.repo:  # a snapshot's folder is named by its commit, and the arm's branch may have moved on
        asset = asset.model_copy(update={"revision": before.path.name})
    now = fetch_asset(asset, arm_dir, offline=offline)
    if changed := sorted({name for name, _ in now.sha256.items() ^ before.sha256.items()}):
        raise CampaignError(f"{now.path / changed[0]} has changed since the arm was frozen; submit it again")
    return now


def _hash(path: Path) -> str:
    if not path.is_file():
        raise CampaignError(f"{path} is not a regular file")
    return sha256_of_file(path)


def _files_below(root: Path) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    count = 0
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=fail):
        real = Path(folder).resolve()
        loops = [name for name in subfolders if real.is_relative_to((real / name).resolve())]
        subfolders[:] = [name for name in subfolders if name not in (*_LITTER, *loops)]
        count += len(names) + 1
        if count > _MOST_FILES:
            raise CampaignError(f"{root} holds over {_MOST_FILES:,} files; name the model's own folder")
        for name in names:
            if name not in _LITTER and not name.startswith("._"):
                yield Path(folder, name).relative_to(root).as_posix()


def _download(asset: Asset, offline: bool) -> tuple[Path, list[str]]:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    on_download = _on_download.get()  # here, as the hub calls from other threads

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            # The hub's own label leaves an 80-column terminal one cell for the bar.
            settings["desc"] = str(settings.get("desc", "")).rpartition("/")[2][-32:]
            settings["bar_format"] = "{desc} {bar} {n_fmt}/{total_fmt} {remaining}"
            super().__init__(*arguments, **settings)  # type: ignore[no-untyped-call]
            self._counts_bytes, self._done = settings.get("unit") == "B", settings.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self._done += n or 0  # a bar that is not shown keeps no count of its own
            if on_download and self._counts_bytes:
                on_download(self._done, self.total)
            super().update(n)

    assert asset.repo is not None
    wanted = list(asset.sha256 or asset.files or ["*"])
    patterns = [name + "*" if name.endswith("/") else name for name in wanted]
    which: dict[str, Any] = {"revision": asset.revision, "local_files_only": offline}
    try:
        if asset.sha256 or not any(set("*?[") & set(pattern) for pattern in patterns):
            paths = [Path(hf_hub_download(asset.repo, name, tqdm_class=Bar, **which)) for name in wanted]
            return paths[0].parents[len(Path(wanted[0]).parts) - 1], wanted
        root = Path(snapshot_download(asset.repo, allow_patterns=patterns, tqdm_class=Bar, **which))
    except Exception as error:  # the hub's errors, and those of its HTTP client, share no base
        if offline:
            raise CampaignError(f"the Hugging Face cache lacks {asset.repo} at {asset.revision}") from None
        reason = " ".join(str(error).split())[:300]
        raise CampaignError(
            f"could not fetch {asset.repo} at {asset.revision}; check the names and the network ({reason})"
        ) from None
    names = list(_files_below(root))  # the cache may also hold files that other arms fetched
    if unmatched := [pattern for pattern in patterns if not any(fnmatch(name, pattern) for name in names)]:
        raise CampaignError(f"no file of {asset.repo} matches {unmatched[0]!r}")
    return root, [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
