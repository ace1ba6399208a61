"""Finding a Whisper model, in a folder or on Hugging Face, in the form that faster-whisper loads."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from campaign.arms.assets import fetch_asset
from campaign.arms.model import Asset
from campaign.arms.transcription import is_folder
from campaign.quality.converted import converted
from campaign.support.errors import CampaignError
from campaign.support.privacy import anonymous_text

# An arm that names no model is frozen with one of these, by its corpus, so they cannot change.
DEFAULT_MODEL, LARGER_MODEL = "openai/whisper-base", "openai/whisper-small"
_REVISIONS = {
    DEFAULT_MODEL: "e37978b90ca9030d5170a5c07aadb050351a65bb",
    LARGER_MODEL: "973afd24965f72e36ca33b3055d56a652f456b4d",
}
_SHA256 = {
    DEFAULT_MODEL: "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
    LARGER_MODEL: "1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b",
}

_CONVERSION_VERSION = 1
_ORIGINAL, _CONVERTED = "model.safetensors", "model.bin"
_BESIDE_ORIGINAL = ("config.json", "generation_config.json", "preprocessor_config.json", "tokenizer.json")


class WhisperFiles(NamedTuple):
    """A model's files on this machine, with the hash of each."""

    name: str
    revision: str | None
    folder: Path
    weights: str  # the file's name
    sha256: dict[str, str]

    @property
    def is_default(self) -> bool:
        return self.sha256[self.weights] == _SHA256[DEFAULT_MODEL]


def find_model(reference: str | None) -> WhisperFiles:
    """Fetches and hashes a model, and loads nothing.

    `reference` is a folder, `owner/name` or `owner/name@revision`.
    """
    reference = reference or DEFAULT_MODEL
    try:
        files = _in_folder(reference) if is_folder(reference) else _on_hub(reference)
    except CampaignError as error:
        raise CampaignError(f"the recogniser {reference}: {error}") from None
    needed = _BESIDE_ORIGINAL if files.weights == _ORIGINAL else ("config.json", "tokenizer.json")
    if missing := [name for name in (files.weights, *needed) if name not in files.sha256]:
        raise CampaignError(
            f"the recogniser {reference} has no {missing[0]}; name a Whisper model in safetensors or CTranslate2 form"
        )
    if (files.name, files.revision) in _REVISIONS.items() and files.sha256[files.weights] != _SHA256[files.name]:
        raise CampaignError(f"{(files.folder / files.weights).resolve()} is damaged; delete it to fetch it again")
    return files


def _in_folder(reference: str) -> WhisperFiles:
    folder = Path(os.path.abspath(os.path.expanduser(reference)))
    if not folder.is_dir():
        raise CampaignError(f"there is no folder {folder}")
    weights = _CONVERTED if (folder / _CONVERTED).exists() else _ORIGINAL
    present = [name for name in (weights, *_BESIDE_ORIGINAL) if (folder / name).is_file()]
    hashes = {name: fetch_asset(Asset(path=name), folder).sha256["."] for name in present}
    return WhisperFiles(anonymous_text(str(folder)), None, folder, weights, hashes)


def _on_hub(reference: str) -> WhisperFiles:
    repo, _, revision = reference.partition("@")
    revision = revision or _REVISIONS.get(repo, "main")
    # A pattern, so that whichever form the repo has comes, and neither torch's pickle nor a half-precision twin.
    wanted = [_ORIGINAL, *_BESIDE_ORIGINAL] if repo == DEFAULT_MODEL else ["*.json", "model.[bs][ia][nf]*"]
    fetched = fetch_asset(Asset(repo=repo, revision=revision, files=wanted), Path())
    weights = _CONVERTED if _CONVERTED in fetched.sha256 else _ORIGINAL
    if weights == _CONVERTED and "vocabulary.json" not in fetched.sha256:
        fetch_asset(Asset(repo=repo, revision=fetched.path.name, files=["vocabulary.txt"]), Path())
    return WhisperFiles(repo, fetched.path.name, fetched.path, weights, fetched.sha256)


def loadable(files: WhisperFiles, tell: Callable[[str], None]) -> Path:
    """The folder that faster-whisper can load, into which the model is converted once if need be."""
    if files.weights == _CONVERTED:
        return files.folder
    source = [_CONVERSION_VERSION, *(files.sha256[name] for name in (_ORIGINAL, *_BESIDE_ORIGINAL))]
    return converted(files.name, source, partial(_convert, files), tell)


def _convert(files: WhisperFiles, output: Path) -> None:
    from safetensors import SafetensorError

    from campaign.quality.transcription.whisper_conversion import convert

    try:
        convert(files.folder, output)
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise CampaignError(f"the recogniser {files.name} is not a Whisper model that converts ({error!r})") from None
