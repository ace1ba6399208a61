"""`[[neighbours]]`: the services that a run must not harm."""

import re
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator

from campaign.arms.fields import Table

_DEFAULT_PORTS = {"http": 80, "https": 443, "tcp": None}


class FrozenNeighbour(BaseModel, frozen=True):
    """What is hashed and published of a neighbour. The rest of its URL may hold a secret, and is left out."""

    port: int
    timeout_s: float

    def name(self, position: int) -> str:
        return f"neighbour {position + 1} (port {self.port})"


class Neighbour(Table):
    url: str = Field(
        description=(
            "Gets a GET each second, and any status below 500 is an answer. `tcp://HOST:PORT` is connected to, "
            "and sent nothing. Only its port is hashed or published."
        )
    )
    timeout_s: float = Field(5.0, ge=1, le=3600, description="So long without an answer stops the run.")

    @field_validator("url")
    @classmethod
    def _can_be_asked(cls, url: str) -> str:
        advice = 'should look like "http://127.0.0.1:11434/" or "tcp://127.0.0.1:5432", with no spaces'
        try:
            parts = urlsplit(url)
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
            (parts.hostname or "").encode("idna")
        except (ValueError, KeyError):
            raise ValueError(advice) from None  # its own words would quote the URL
        if not (parts.scheme in _DEFAULT_PORTS and parts.hostname and port and re.fullmatch(r"[!-~]+", url)):
            raise ValueError(advice)
        return url

    def frozen(self) -> FrozenNeighbour:
        parts = urlsplit(self.url)
        return FrozenNeighbour(port=parts.port or _DEFAULT_PORTS[parts.scheme] or 0, timeout_s=self.timeout_s)
