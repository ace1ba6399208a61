"""The one interface to a text-to-speech engine. Each module in protocols/ has a subclass of `Engine`."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:  # every command loads this module, and most need no asyncio
    from campaign.speech.exchange import Exchange
    from monitors.link import Launch

Body = dict[str, Any]  # every field of one request, apart from its text


def as_text(value: Any) -> str:
    """A field's value where only text can be sent, as in a query or an argument."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class RequestFormat:
    """An arm's `[request]`, with its protocol's defaults filled in."""

    path: str
    text_field: str
    audio_field: str | None
    body: Body  # `speak` is given each case's own
    sample_rate: int | None
    max_response_bytes: int
    words_per_s: float | None


@dataclass(frozen=True)
class DecoderSettings:
    """How to start the user's decoder of codec tokens."""

    function: str  # as module:name
    python: str
    folder: Path
    import_timeout_s: float


@dataclass(frozen=True)
class EngineSettings:
    """Where an engine listens, and how it is asked."""

    url: str
    host: str
    port: int
    request: RequestFormat
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # secret ones included
    command: Sequence[str] = ()  # the arm's, with its placeholders filled
    decode_schedule: tuple[int, ...] = ()  # frames in each decode of codec tokens; the last number repeats
    decoder: DecoderSettings | None = None


class Engine(ABC):
    """A server, as spoken to over one protocol. A subclass must write `speak`, and may override the rest.

    The class says what an arm may ask of the protocol. It is loaded to validate an arm, so a heavy library is best
    imported in `__init__`. An instance lasts for one run.
    """

    default_path: ClassVar[str] = ""  # for request.path. The defaults are in an arm's hash, so they can never change.
    default_text_field: ClassVar[str] = "text"
    url_schemes: ClassVar[tuple[str, ...]] = ("http", "https")  # that server.url may have
    reserved_fields: ClassVar[tuple[str, ...]] = ()  # that no case may set
    supports_streaming_probe: ClassVar[bool] = False
    reads_json_answers: ClassVar[bool] = False  # the arm may then set audio_field
    takes_text_in_pieces: ClassVar[bool] = False  # the arm may then set words_per_s; see text_feed.py
    runs_the_command: ClassVar[bool] = False  # once for each request, by way of `launch_of`
    sends_codec_tokens: ClassVar[bool] = False  # in place of audio; the arm may then have a [codec]

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterable[str]:
        """Why this request cannot be sent, each with the next step. Any fault makes the arm invalid."""
        return ()

    @classmethod
    def faults_in_command(cls, command: Sequence[str], request: RequestFormat) -> Iterable[str]:
        """The same for the arm's `server.command`, as it was typed."""
        return ()

    @classmethod
    def why_unsendable(cls, fields: Body, request: RequestFormat) -> str | None:
        """Why a case may not have these fields of its own."""
        return None

    @classmethod
    def warnings_about(cls, request: RequestFormat) -> Iterable[str]:
        """What can be sent, and is probably not what was meant."""
        return ()

    @classmethod
    def describe(cls, request: RequestFormat) -> Iterable[str]:
        """The lines with which `campaign check` shows a request."""
        return [json.dumps(request.body | {request.text_field: "..."}, ensure_ascii=False)]

    def __init__(self, settings: EngineSettings) -> None:
        """Does all that is slow. It runs before the launch, and refuses the run by raising BadSetting."""
        self.settings = settings

    def launch_of(self, launch: "Launch", scratch: str) -> "Launch":
        """With `runs_the_command`: what the guard launches in place of the arm's command. `scratch` is a folder."""
        return launch

    @asynccontextmanager
    async def connected(self, on_decoder_lost: Callable[[str], None]) -> AsyncIterator[None]:
        """Holds what needs the event loop, from before the launch until the server is down."""
        yield

    async def why_not_ready(self) -> str | None:
        """Asks a server whose port is open whether it can speak yet. None means that it can.

        OSError also means not yet, and WrongServer that it never will.
        """
        return None

    @abstractmethod
    async def speak(self, body: Body, text: str, exchange: "Exchange", *, timeout_s: float) -> None:
        """Sends one request, and fills in `exchange` as the answer comes. See `Exchange` for the steps.

        It raises nothing that a server can cause, and retries nothing. Several calls may be in flight, and any may be
        cancelled: it then drops its connection, and `exchange` keeps what had come.
        """

    @property
    def decoder_busy_ms(self) -> float | None:
        """The time that our own decoder has spent so far, or None without one."""
        return None

    def close(self) -> None:  # noqa: B027
        """Releases what `__init__` took."""
