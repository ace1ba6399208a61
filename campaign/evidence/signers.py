"""OpenSSH allowed-signers files."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from campaign.evidence.sshsig import KEY_TYPE, NAMESPACE, unpack
from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from monitors.sizes import MIB

_LINE = re.compile(r'("[^"]*"|\S+)\s+(?:((?:[^\s"]|"[^"]*")+)\s+)??((?:ssh|ecdsa|sk)-\S+)\s+([A-Za-z0-9+/=]+)(?:\s.*)?')
_OPTION = re.compile(r'([\w-]+)(?:=(?:"([^"]*)"|([^,]*)))?')
_TIME_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def signers_line(blob: bytes) -> str:
    """The name comes from the key, so that the line gives away no user or host."""
    name = f"campaign-{hashlib.sha256(blob).hexdigest()[:8]}"
    return f'{name} namespaces="{NAMESPACE}" {KEY_TYPE} {base64.b64encode(blob).decode()}'


def allowed_signers(path: Path, now: datetime) -> dict[bytes, str]:
    """The keys that the file allows to sign assessments now, each with its name."""
    allowed = {}
    for number, line in enumerate(read_text(path, limit_bytes=16 * MIB).split("\n"), 1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        try:  # mail and chat curl the quotes of a pasted line
            if not (found := _LINE.fullmatch(re.sub("[\u201c\u201d]", '"', line))):
                raise ValueError("this is not a signer")
            blob = base64.b64decode(found[4])
            if unpack(blob, 2)[0][0] != found[3].encode():
                raise ValueError("the key is damaged")
            if all(
                _permits(name.lower(), quoted or bare, now) for name, quoted, bare in _OPTION.findall(found[2] or "")
            ):
                allowed[blob] = found[1].strip('"')
        except ValueError as error:
            shape = f"write NAME {KEY_TYPE} KEY, as `campaign key` prints it"
            raise CampaignError(f"{path}, line {number}: {error}; {shape}") from None
    return allowed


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
