"""What the JSON messages of every streaming protocol have in common."""

import binascii
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from campaign.speech.failure import InvalidAudio
from campaign.support.validation import json_object

Message = dict[str, Any]
# Waits for the next message, and gives it with the time that it came; or None, once the answer has failed.
Receive = Callable[[], Awaitable[tuple[str | bytes, float] | None]]


def parse_message(text: str | bytes, *, default_type: str = "") -> Message:
    """Reads a JSON object, and gives it a `type`. Raises InvalidAudio for one that reports an error."""
    try:
        message = json_object(text)
    except ValueError:
        words = text if isinstance(text, str) else text.decode(errors="replace")
        raise InvalidAudio(f"the stream holds a message that is no JSON object: {words}") from None
    kind = message["type"] = str(message.get("type") or default_type)
    if kind.endswith("error") or message.get("error"):
        raise InvalidAudio(f"the server reported an error: {_error_words(message)}")
    return message


def _error_words(message: Message) -> str:
    error = message.get("error")
    candidates = (error.get("message") if isinstance(error, dict) else error, message.get("message"))
    return next((words for words in candidates if words and isinstance(words, str)), json.dumps(message))


def audio_in(message: Message, key: str) -> bytes:
    """Decodes the base64 under `key`."""
    if isinstance(encoded := message.get(key), str):
        with suppress(ValueError):
            return binascii.a2b_base64("".join(encoded.split()), strict_mode=True)
    raise InvalidAudio(f"a {message['type']} message holds no base64 audio")


def require_count(message: Message, key: str, counted: int) -> None:
    """Raises if the message states another count than ours."""
    if isinstance(stated := message.get(key), int) and stated != counted:
        raise InvalidAudio(f"{message['type']} gives {key} as {stated}, and we counted {counted}")
