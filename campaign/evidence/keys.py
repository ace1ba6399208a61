"""This machine's signing key: its own, made on first use, or an OpenSSH Ed25519 key that the user names."""

import base64
import getpass
import os
import sys
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from campaign.evidence.signatures import KEY_TYPE, unpack
from campaign.support.errors import CampaignError
from campaign.support.files import read_text, write_whole
from campaign.support.home import home_folder, make_home
from monitors.sizes import MIB

PASSPHRASE_VARIABLE = "CAMPAIGN_KEY_PASSPHRASE"
_KEY_MAGIC = b"openssh-key-v1\0"
_ADVICE = "name the private half of a key made by `ssh-keygen -t ed25519`"


def _own_key_path() -> Path:
    return home_folder() / "signing_key"


def key_path(named: Path | None) -> Path:
    """The key that is named, or else the environment's, or else this machine's own."""
    chosen = named or os.environ.get("CAMPAIGN_SIGNING_KEY")
    return Path(os.path.expanduser(chosen)).absolute() if chosen else _own_key_path()


def _read_key(named: Path | None) -> tuple[str, Path]:
    """The key file's text and its path. This machine's own key is made if it is missing."""
    path = key_path(named)
    if path == _own_key_path() and not path.exists():
        _create(path)
    return read_text(path, limit_bytes=MIB), path


def public_key(named: Path | None) -> bytes:
    """The public half, in OpenSSH's wire format. It needs no passphrase."""
    public, _ = _public_part(*_read_key(named))
    return public


def has_passphrase(named: Path | None) -> bool:
    _, is_encrypted = _public_part(*_read_key(named))
    return is_encrypted


def signing_key(named: Path | None) -> Ed25519PrivateKey:
    """The private key. Its passphrase comes from the environment, or is asked for."""
    text, path = _read_key(named)
    _, encrypted = _public_part(text, path)
    try:
        key = serialization.load_ssh_private_key(text.encode(), _passphrase(path) if encrypted else None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        fault = "the passphrase is wrong" if encrypted else f"the key cannot be read; {_ADVICE}"
        raise CampaignError(f"{path}: {fault}") from None
    assert isinstance(key, Ed25519PrivateKey)
    return key


def own_public_keys(named: Path | None) -> list[bytes]:
    """The keys that this user signs with. It makes no key, and needs no passphrase."""
    paths = [path for path in {key_path(named), _own_key_path()} if path != _own_key_path() or path.exists()]
    return [public_key(path) for path in paths]


def _public_part(text: str, path: Path) -> tuple[bytes, bool]:
    """The public key, which OpenSSH stores in the clear, and whether the rest is encrypted."""
    with suppress(ValueError):
        blob = base64.b64decode("".join(line for line in text.splitlines() if not line.startswith("-----")))
        if blob.startswith(_KEY_MAGIC):
            (cipher, _, _), rest = unpack(blob[len(_KEY_MAGIC) :], 3)
            (public,), _ = unpack(rest[4:], 1)
            if unpack(public, 1)[0] != [KEY_TYPE.encode()]:
                raise CampaignError(f"{path}: this is not an Ed25519 key; {_ADVICE}")
            return public, cipher != b"none"
    raise CampaignError(f"{path}: this is not an OpenSSH private key; {_ADVICE}")


def _passphrase(path: Path) -> bytes:
    if typed := os.environ.get(PASSPHRASE_VARIABLE):
        return os.fsencode(typed)
    if sys.stdin and sys.stdin.isatty():
        return getpass.getpass(f"Passphrase for {path}: ").encode()
    raise CampaignError(f"{path}: the key has a passphrase; set {PASSPHRASE_VARIABLE}, or run in a terminal")


def _create(path: Path) -> None:
    content = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    draft = make_home() / f".new-key-{os.getpid()}"
    try:
        write_whole(draft, content, mode=0o600)
        with suppress(FileExistsError):  # of two first uses at once, one key wins and both use it
            os.link(draft, path)
        draft.unlink()
    except OSError as error:
        raise CampaignError(f"{path}: the signing key could not be saved: {error.strerror}") from None
