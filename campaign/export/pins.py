"""The packages' versions and the files' hashes, as pip and sha256sum read them."""

import re

from campaign.evidence.fingerprint import Fingerprint, Software
from campaign.export.managers import comments
from campaign.support.privacy import with_names

_RELEASED = re.compile(r"\w[\w.-]*==[\w.!+]+")
_OURS = "campaign_runner"  # it may share the environment, and serves nothing


def requirements(software: Software) -> str:
    """A package that came from a checkout or a repository is only named, as an index may have another of its name."""
    pins = [f"{name}=={version}" for name, version in sorted(software.packages.items()) if name != _OURS]
    others = [f"not a release, so install it as before: {pin}" for pin in pins if not _RELEASED.fullmatch(pin)]
    heading = comments([f"Python {software.python or 'of an unknown version'}", *others])
    return heading + "".join(f"{pin}\n" for pin in pins if _RELEASED.fullmatch(pin))


def checksums(measured: Fingerprint, installed: Fingerprint | None) -> str:
    """The run's hash of each file, with the place where it is now. One that was not hashed as it is, is left out."""
    places = {file.key: file.path for file in installed.files} if installed else {}
    files = [(places.get(file.key, file.path), file) for file in measured.files]
    hashes = {
        with_names(path): file.content
        for path, file in [*files, *((file.path, file) for file in measured.seen_files)]
        if file.is_hashed and not any(note.endswith(f"secret in {file.path}") for note in measured.not_covered)
    }
    return "".join(_checksum_line(path, sha256) for path, sha256 in sorted(hashes.items()))


def _checksum_line(path: str, sha256: str) -> str:
    escaped = path.replace("\\", "\\\\").replace("\n", "\\n")
    return ("" if escaped == path else "\\") + f"{sha256}  {escaped}\n"
