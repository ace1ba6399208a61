"""The tags around an SSML document, without which a server that expects one may refuse a text."""

import re
from typing import NamedTuple

_OPENING = re.compile(r"\s*(?:<\?xml[^<>]*>\s*)?<speak\b[^<>]*>(\s*<voice\b[^<>]*>)?")


class Envelope(NamedTuple):
    """Both parts are empty for a text that is no such document."""

    opening: str = ""
    closing: str = ""

    @property
    def characters(self) -> int:
        return len(self.opening) + len(self.closing)

    def around(self, words: str) -> str:
        """The document that says these plain words. What XML reserves becomes a space, which keeps their length."""
        return f"{self.opening}{re.sub('[&<>]', ' ', words)}{self.closing}" if self.opening else words


def envelope_of(text: str) -> Envelope:
    """Its `speak` element, and the `voice` that it starts in."""
    found = _OPENING.match(text)
    return Envelope(found[0], "</voice></speak>" if found[1] else "</speak>") if found else Envelope()


def characters_inside(text: str) -> int:
    """The length of a text without its envelope."""
    return len(text) - envelope_of(text).characters
