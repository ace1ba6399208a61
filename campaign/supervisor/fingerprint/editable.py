"""The source of packages that are installed editable, whose version says nothing of what is in the checkout."""

import ast
import glob
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.listing import ListedFile, NotCovered, Pointer, files_behind, names_in
from campaign.supervisor.fingerprint.named import Contents
from campaign.support.files import sha256_of_content

_OUR_OWN = "campaign_runner"  # it shares an environment with many a server, and serves nothing
_NOT_INSTALLED = ("test", "tests", "docs", "examples", "benchmarks", "scripts", "tools")
_NEVER_LOADED = (".pyi", "py.typed", ".md", ".rst", ".gitignore", ".gitkeep", "LICENSE")
_MAPPING = re.compile(r"^MAPPING\b[^=]*=\s*(\{.*\})$", re.MULTILINE)  # in the import hook that setuptools writes


class EditableSources:
    """Hashes the code, models and settings in each editable package. The rest of its checkout does not count."""

    def __init__(self, contents: Contents, left_out: Collection[str], began_ns: int) -> None:
        self._contents, self._left_out, self._began_ns = contents, left_out, began_ns
        self._first_digests: dict[tuple[str, ...], str] = {}  # by a package's paths
        self.edited: dict[str, ListedFile] = {}  # by path: code that was written since the run began
        self.not_covered: list[str] = []

    def added_to(self, versions: Mapping[str, str], folders: Iterable[str]) -> dict[str, str]:
        """The versions, with a digest of the source after that of each editable package in `folders`."""
        with_sources = dict(versions)
        for name, paths in _editable_packages(folders).items():
            if name != _OUR_OWN and (digest := self._digest(name, paths)):
                with_sources[name] = f"{versions.get(name, '')}@source-{digest[:12]}"
        return with_sources

    def _digest(self, name: str, paths: tuple[str, ...]) -> str | None:
        try:
            files = [file for path in paths for file in files_behind(_pointer_to(path), self._left_out)]
            if not files:
                raise NotCovered("was not found")
        except NotCovered as why:
            self.not_covered.append(f"the source of the editable package {name}, which {why}")
            return None
        counted = list(filter(self._counts, files))
        if any(not self._counts(file) and not file.path.endswith(_NEVER_LOADED) for file in files):
            self.not_covered.append(f"the data files of the editable package {name}")
        digest = sha256_of_content({file.key: content for file, content in self._contents.of_all(counted)})
        if digest != self._first_digests.get(paths):
            self.edited |= {file.path: file for file in files if _is_code(file) and self._is_new(file)}
        self._first_digests.setdefault(paths, digest)
        return digest

    def _counts(self, file: ListedFile) -> bool:
        """Whether it is an input. Settings that were written during the run are taken for the server's state."""
        return _is_code(file) or file.is_read_only or (kinds.is_settings(file.path) and not self._is_new(file))

    def _is_new(self, file: ListedFile) -> bool:
        return file.stamp.ctime_ns >= self._began_ns


def _is_code(file: ListedFile) -> bool:
    return kinds.is_script(file.path) or kinds.is_library(file.path)


def _pointer_to(path: str) -> Pointer:
    return Pointer(os.path.basename(path), path, is_program=os.path.isfile(path))


def _editable_packages(folders: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """By name, the paths of each one's top-level packages and modules. The first folder that has it wins."""
    found: dict[str, tuple[str, ...]] = {}
    for folder in map(Path, folders):
        for entry in names_in(str(folder)):
            with suppress(OSError, ValueError, LookupError, TypeError, SyntaxError):  # as for most, which are not
                if entry.endswith(".dist-info"):
                    name = entry.partition("-")[0]
                    found.setdefault(name, _source_of_install(name, folder / entry))
                elif entry.endswith(".egg-link"):  # from `setup.py develop`
                    name = entry.removesuffix(".egg-link").replace("-", "_")
                    root = folder / _lines_of(folder / entry)[0]
                    found.setdefault(name, _packages_below([root], name, root / f"{name}.egg-info"))
    return found


def _source_of_install(name: str, metadata: Path) -> tuple[str, ...]:
    """Follows the files by which an install leads Python to its checkout. Raises unless it is editable."""
    origin = json.loads((metadata / "direct_url.json").read_bytes())
    if not origin["dir_info"]["editable"]:
        raise ValueError("not editable")
    site, roots = metadata.parent, []
    for installed in (line.partition(",")[0] for line in _lines_of(metadata / "RECORD")):
        if installed.endswith("_finder.py") and (mapping := _MAPPING.search((site / installed).read_text())):
            return tuple(sorted(path for stem in ast.literal_eval(mapping[1]).values() for path in _module_at(stem)))
        if installed.endswith(".pth"):
            roots += [site / line for line in _lines_of(site / installed) if os.path.isdir(site / line)]
    checkout = Path(unquote(urlsplit(origin["url"]).path))
    return _packages_below(roots or [checkout, checkout / "src"], name, metadata)


def _packages_below(roots: Iterable[Path], name: str, metadata: Path) -> tuple[str, ...]:
    """What an install provides in these folders: what its metadata lists, or else what looks like a package."""
    listed = _lines_of(metadata / "top_level.txt")
    paths = []
    for root in roots:
        entries = [entry for entry in names_in(str(root)) if entry not in _NOT_INSTALLED]
        if root.name == "src":
            likely = [entry.removesuffix(".py") for entry in entries if not kinds.is_tool_folder(entry)]
        else:
            likely = [name.lower(), *(entry for entry in entries if os.path.isfile(root / entry / "__init__.py"))]
        paths += [path for top in listed or likely if top.isidentifier() for path in _module_at(str(root / top))]
    return tuple(sorted(set(map(os.path.realpath, paths))))


def _module_at(stem: str) -> Iterator[str]:
    """The package's folder, or the module's source or library, that an import of this path would load."""
    if os.path.isdir(stem):
        yield stem
    else:
        yield from (path for path in glob.glob(f"{glob.escape(stem)}.*") if path.endswith((".py", ".so")))


def _lines_of(path: Path) -> list[str]:
    with suppress(OSError):
        return [line.strip() for line in path.read_text(errors="replace").splitlines() if line.strip()]
    return []
