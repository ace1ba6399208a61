"""Sends a text, whole or a word at a time as a language model writes it, while the answer is read."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any

from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio

_UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese go a character at a time
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)(?:\s+\Z)?")


async def timed_pieces(text: str, words_per_s: float | None, exchange: Exchange) -> AsyncIterator[str]:
    """Gives each piece of the text when it is due, by the exchange's clock. With no rate, that is all of it at once.

    As in a model's tokens, a space goes with the word after it.
    """
    words = _WORD.findall(text) if words_per_s else []
    yield words[0] if words else text
    if words_per_s:
        for position, word in enumerate(words[1:], 1):
            await asyncio.sleep(position / words_per_s - exchange.now_ms() / 1000)
            yield word
        exchange.last_word_ms = exchange.now_ms()


async def send_while_reading(sending: Coroutine[Any, Any, None], reading: Awaitable[None], exchange: Exchange) -> None:
    """Does both at once. An error in reading comes first, as it may hold the server's reason for hanging up."""
    sender = asyncio.create_task(sending)
    sender.add_done_callback(lambda task: task.cancelled() or task.exception())  # or asyncio logs one that is outranked
    try:
        await reading
    finally:
        was_sending = sender.cancel()
        await asyncio.wait([sender])  # it must let go of the socket before that is closed
    if exchange.failure:
        return
    if was_sending:
        raise InvalidAudio("the answer ended before all of the text was sent")
    sender.result()
