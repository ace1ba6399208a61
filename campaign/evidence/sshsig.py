"""OpenSSH's detached signatures (PROTOCOL.sshsig), for Ed25519. Bytes in, bytes out."""

import base64
import hashlib

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

NAMESPACE = "campaign-assessment"
KEY_TYPE = "ssh-ed25519"

_MAGIC, _VERSION = b"SSHSIG", b"\0\0\0\1"
_BEGIN, _END = b"-----BEGIN SSH SIGNATURE-----", b"-----END SSH SIGNATURE-----"
_COLUMNS = 70  # as ssh-keygen writes it


class BadSignature(Exception):
    pass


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
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def _to_sign(content: bytes, algorithm: bytes) -> bytes:
    return _MAGIC + _pack(NAMESPACE.encode(), b"", algorithm, hashlib.new(algorithm.decode(), content).digest())


def sign(content: bytes, key: Ed25519PrivateKey) -> bytes:
    signature = _pack(KEY_TYPE.encode(), key.sign(_to_sign(content, b"sha512")))
    text = base64.b64encode(_MAGIC + _VERSION + _pack(public_blob(key), NAMESPACE.encode(), b"", b"sha512", signature))
    return b"\n".join([_BEGIN, *(text[at : at + _COLUMNS] for at in range(0, len(text), _COLUMNS)), _END, b""])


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
