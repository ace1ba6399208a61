"""Files that a case's request names. The case holds the hash of each, so its name and folder are never published."""

import base64
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from campaign.support.errors import CampaignError
from monitors.sizes import MIB, round_size

Sending = Literal["path", "file-uri", "data-uri", "base64"]

LARGEST_FILE_BYTES = 32 * MIB
_HASH, _LITERAL = "file_sha256", "literal"
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".npy", ".pt", ".safetensors")
_SUFFIX = re.compile("|".join(map(re.escape, sorted(_SUFFIXES, reverse=True))), re.IGNORECASE)
_ENCODED_FILE = re.compile(r"(?:[A-Za-z0-9+/]|\\/){100,}=*")  # base64, which is longer than any hash or word
_FILE_MASK = "[file]"
_MEDIA_TYPES = {  # by content, as only that is hashed
    rb"RIFF....WAVE": "audio/wav",
    rb"fLaC": "audio/flac",
    rb"OggS": "audio/ogg",
    rb"FORM....AIF": "audio/aiff",
    rb"....ftyp": "audio/mp4",
    rb"\xff[\xf0\xf1\xf8\xf9]": "audio/aac",
    rb"ID3|\xff[\xe0-\xff]": "audio/mpeg",
}


def names_a_file(text: str) -> bool:
    """Whether a field's value is the name of an audio or tensor file, and no URL."""
    return text.lower().endswith(_SUFFIXES) and "\n" not in text and not re.match(r"\w\w+://|data:", text)


class CaseFiles:
    """The files that one corpus names. Each is read once, however many cases name it."""

    def __init__(self, folder: Path) -> None:
        self.paths: dict[str, Path] = {}  # by hash
        self._folder = folder
        self._hashes: dict[str, str] = {}  # by the name as it was typed

    def hashed(self, value: Any, field: str = "request") -> Any:
        """A case's fields with a hash in place of each file's name. Raises ValueError."""
        if isinstance(value, dict) and value.keys() == {_HASH}:
            raise ValueError(f"{field}: a run's copy of its corpus lacks the files; use the corpus that it came from")
        if isinstance(value, dict) and value.keys() != {_LITERAL}:
            return {key: self.hashed(item, f"{field}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.hashed(item, field) for item in value]
        if isinstance(value, str) and names_a_file(value.strip()) and not field.endswith("text"):
            return {_HASH: self._hashes.get(value) or self._add(value, field)}
        return int(value) if isinstance(value, float) and value.is_integer() else value  # a spreadsheet drops the .0

    def _add(self, typed: str, field: str) -> str:
        spellings = [self._folder / os.path.expanduser(name.strip()) for name in (typed, typed.replace("\\", "/"))]
        if not (path := next(filter(os.path.isfile, spellings), None)):
            top = field.split(".")[1]
            raise ValueError(
                f"{field}: there is no file {spellings[-1]}; give a path relative to the corpus. To send the name "
                f'itself, write {{"literal": ...}}; to send none, set request.case_fields.{top} = "" in the arm'
            )
        try:
            digest = self._hashes[typed] = hashlib.sha256(_content(path)).hexdigest()
        except CampaignError as error:
            raise ValueError(f"{field}: {error}") from None
        self.paths.setdefault(digest, path.absolute())
        return digest


class CaseFileMasker:
    """Takes the names and contents of cases' files out of a server's words, which may repeat a request."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            for name in _spellings(path.name):
                self._by_name[name].append(path)
        self._name_lengths = sorted({len(name) for name in self._by_name}, reverse=True)

    def masked(self, text: str) -> str:
        if not self._by_name:
            return text
        text = _ENCODED_FILE.sub(_FILE_MASK, text)
        ends = [found.end() for found in _SUFFIX.finditer(text)]
        names = {text[max(0, end - length) : end] for end in ends for length in self._name_lengths}
        paths = {path for name in names for path in self._by_name.get(name, ())}
        private = {spelling for path in paths for part in (str(path), path.name) for spelling in _spellings(part)}
        for spelling in sorted(private, key=len, reverse=True):
            text = text.replace(spelling, _FILE_MASK)
        return text


def _spellings(text: str) -> set[str]:
    """The ways a server may repeat a text: as it is, and escaped for JSON or a URL."""
    in_json = json.dumps(text)[1:-1]
    return {text, in_json, in_json.replace("/", "\\/"), quote(os.fsencode(text))}


def require_unchanged(paths: Mapping[str, Path]) -> None:
    """Raises unless each file still has its hash."""
    for digest, path in paths.items():
        if _unchanged_content(path, digest) is None:
            raise CampaignError(
                f"{path}, which a case or the arm names, has changed or gone since the arm was frozen; submit it again"
            )


def with_files(value: Any, send: Callable[[str], str]) -> Any:
    """A case's fields as the server gets them."""
    if isinstance(value, dict):
        if value.keys() == {_HASH}:
            return send(value[_HASH])
        if value.keys() == {_LITERAL}:
            return value[_LITERAL]
        return {key: with_files(item, send) for key, item in value.items()}
    return [with_files(item, send) for item in value] if isinstance(value, list) else value


@lru_cache(maxsize=8)  # under load, a few voices are sent over and over
def as_sent(path: Path, digest: str, sending: Sending) -> str:
    """A file as a request's field holds it: a path, a URI or base64."""
    if sending == "path":
        return str(path)
    if sending == "file-uri":
        return path.as_uri()
    if (content := _unchanged_content(path, digest)) is None:  # this reaches the assessment, so it names no path
        raise CampaignError(f"the file whose file_sha256 is {digest} has changed or gone during the run")
    kinds = (kind for start, kind in _MEDIA_TYPES.items() if re.match(start, content, re.DOTALL))
    prefix = f"data:{next(kinds, 'application/octet-stream')};base64," if sending == "data-uri" else ""
    return prefix + base64.b64encode(content).decode()


def _unchanged_content(path: Path, digest: str) -> bytes | None:
    with suppress(CampaignError):
        if os.path.isfile(path):
            content = _content(path)
            return content if hashlib.sha256(content).hexdigest() == digest else None
    return None


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise CampaignError(f"{path} is over the limit of {round_size(LARGEST_FILE_BYTES)}; use a shorter clip")
        return path.read_bytes()
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
