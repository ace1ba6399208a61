"""Piper's own server, with a silent limit: `limited_piper.py drop|garble CHARACTERS ARGUMENTS...`.

Past the limit it says nothing, or says each word backwards.
"""

import sys
from typing import Any

import piper.http_server
from piper import PiperVoice

fault, limit = sys.argv.pop(1), int(sys.argv.pop(1))
synthesize = PiperVoice.synthesize


def synthesize_up_to_the_limit(voice: PiperVoice, text: str, *arguments: Any, **options: Any) -> Any:
    backwards = " ".join(word[::-1] if word.isalpha() else word for word in text[limit:].lower().split(" "))
    return synthesize(voice, text[:limit] + (backwards if fault == "garble" else ""), *arguments, **options)


PiperVoice.synthesize = synthesize_up_to_the_limit  # type: ignore[assignment]
piper.http_server.main()
