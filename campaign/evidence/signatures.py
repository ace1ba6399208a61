"""OpenSSH's detached signatures (PROTOCOL.sshsig), for Ed25519, and its allowed-signers files."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from monitors.sizes import MIB

NAMESPACE = "campaign-assessment"
KEY_TYPE = "ssh-ed25519"

_MAGIC, _VERSION = b"SSHSIG", b"\0\0\0\1"
_BEGIN, _END = b"-----BEGIN SSH SIGNATURE-----", b"-----END SSH SIGNATURE-----"
_COLUMNS = 70  # as ssh-keygen writes it
_LINE = re.compile(r'("[^"]*"|\S+)\s+(?:((?:[^\s"]|"[^"]*")+)\s+)??((?:ssh|ecdsa|sk)-\S+)\s+([A-Za-z0-9+/=]+)(?:\s.*)?')
_OPTION = re.compile(r'([\w-]+)(?:=(?:"([^"]*)"|([^,]*)))?')
_TIME_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class BadSignature(Exception):
    """A signature is damaged, of another kind, or not for these bytes."""


def _pack(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4, "big") + field for field in fields)


def unpack(blob: bytes, count: int) -> tuple[list[bytes], bytes]:
    """`count` length-prefixed fields, and what follows them."""
    fields = []
    for _ in range(count):
        end = 4 + int.from_bytes(blob[:4], "big")
        if len(blob) < end:
            raise ValueError("a field is cut short")
        fields.append(blob[4:end])
        blob = blob[end:]
    return fields, blob


def public_blob(key: Ed25519PrivateKey) -> bytes:
    return _pack(KEY_TYPE.encode(), key.public_key().public_bytes_raw())


def fingerprint(blob: bytes) -> str:
    """A public key's short name, as `ssh-keygen -l` prints it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def _to_sign(content: bytes, algorithm: bytes) -> bytes:
    return _MAGIC + _pack(NAMESPACE.encode(), b"", algorithm, hashlib.new(algorithm.decode(), content).digest())


def sign(content: bytes, key: Ed25519PrivateKey) -> bytes:
    """A detached signature, as `ssh-keygen -Y sign` writes it."""
    signature = _pack(KEY_TYPE.encode(), key.sign(_to_sign(content, b"sha512")))
    fields = _pack(public_blob(key), NAMESPACE.encode(), b"", b"sha512", signature)
    text = base64.b64encode(_MAGIC + _VERSION + fields)
    lines = [text[at : at + _COLUMNS] for at in range(0, len(text), _COLUMNS)]
    return b"\n".join([_BEGIN, *lines, _END, b""])


def signer_of(content: bytes, armoured: bytes) -> bytes:
    """The public key that signed exactly these bytes. Whether to trust it is the caller's question."""
    armoured = armoured.strip()
    try:
        blob = base64.b64decode(b"".join(armoured[len(_BEGIN) : -len(_END)].split()), validate=True)
        (signer, namespace, _, algorithm, signed), rest = unpack(blob[10:], 5)
        (key_type, key), key_rest = unpack(signer, 2)
        (signature_type, signature), signature_rest = unpack(signed, 2)
        framed = armoured.startswith(_BEGIN) and armoured.endswith(_END) and blob.startswith(_MAGIC + _VERSION)
        if not framed or rest or algorithm not in (b"sha256", b"sha512"):
            raise ValueError
        if {key_type, signature_type} != {KEY_TYPE.encode()} or key_rest or signature_rest:
            raise BadSignature("the signature was not made with an Ed25519 key")
        if namespace != NAMESPACE.encode():
            raise BadSignature(f"the signature is for the namespace {namespace.decode(errors='replace')!r}")
        Ed25519PublicKey.from_public_bytes(key).verify(signature, _to_sign(content, algorithm))
    except ValueError:
        raise BadSignature("assessment.json.sig is not an OpenSSH signature, or is damaged") from None
    except InvalidSignature:
        raise BadSignature("the signature does not match assessment.json: one of them was changed") from None
    return signer


def signers_line(blob: bytes) -> str:
    """An allowed-signers line for this key. Its name comes from the key, to give away no user or host."""
    name = f"campaign-{hashlib.sha256(blob).hexdigest()[:8]}"
    return f'{name} namespaces="{NAMESPACE}" {KEY_TYPE} {base64.b64encode(blob).decode()}'


def allowed_signers(path: Path, now: datetime) -> dict[bytes, str]:
    """The keys that the file allows to sign assessments now, each with its name."""
    allowed: dict[bytes, str] = {}
    for number, line in enumerate(read_text(path, limit_bytes=16 * MIB).split("\n"), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        try:
            allowed |= _allowed_by(line, now)
        except ValueError as error:
            shape = f"write NAME {KEY_TYPE} KEY, as `campaign key` prints it"
            raise CampaignError(f"{path}, line {number}: {error}; {shape}") from None
    return allowed


def _allowed_by(line: str, now: datetime) -> dict[bytes, str]:
    """The line's key and name, unless its options rule the key out. Raises ValueError if it is no signer's line."""
    found = _LINE.fullmatch(re.sub("[\u201c\u201d]", '"', line))  # mail and chat curl the quotes of a pasted line
    if not found:
        raise ValueError("this is not a signer")
    name, options, key_type, encoded_key = found.groups("")
    blob = base64.b64decode(encoded_key)
    (type_in_key, _), _ = unpack(blob, 2)
    if type_in_key != key_type.encode():
        raise ValueError("the key is damaged")
    is_allowed = all(_permits(option.lower(), quoted or bare, now) for option, quoted, bare in _OPTION.findall(options))
    return {blob: name.strip('"')} if is_allowed else {}


def _permits(option: str, value: str, now: datetime) -> bool:
    match option:
        case "namespaces":
            matching = [p for p in value.split(",") if fnmatchcase(NAMESPACE, p.removeprefix("!"))]
            return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
        case "valid-after":
            return now >= _moment(value)
        case "valid-before":
            return now <= _moment(value)
        case "cert-authority":  # it vouches for certificates, not for its own signatures
            return False
    raise ValueError(f"the option {option!r} is unknown")


def _moment(typed: str) -> datetime:
    digits = typed.removesuffix("Z")
    moment = datetime.strptime(digits, _TIME_FORMATS.get(len(digits), "%Y%m%d"))
    return moment.replace(tzinfo=UTC) if typed.endswith("Z") else moment.astimezone()
