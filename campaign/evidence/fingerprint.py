"""fingerprint.json: the files and packages that really served."""

from typing import Literal

from campaign.evidence.base import Record


class Fingerprint(Record, frozen=True):
    format_version: Literal[1] = 1
