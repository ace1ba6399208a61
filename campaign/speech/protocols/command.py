"""`command`: a process for each request. monitors/command_runner.py starts it, under the guard and with no shell."""

import asyncio
import json
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from campaign.speech.engine import Body, Engine, EngineSettings, RequestFormat, as_text
from campaign.speech.events import EventConnection
from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.sockets import connect_stamped
from campaign.speech.text_feed import send_while_reading, timed_pieces
from monitors import command_runner
from monitors.command_runner import KEY_VARIABLE, PLACEHOLDER, RunnerPlan
from monitors.link import Launch

_FORMAT = "response_format"  # says what the command writes, so it need not be passed to it
_PLAIN_WORD = re.compile(r"[\w./=:,+@~-]*")
_ARMS_PLACEHOLDER = re.compile(r"\{[\w.-]+\}")
_INTERPRETER = re.compile(r"(ba|da|z|k|c|tc|fi)?sh|\{?(python|pypy)[\d.]*\}?|perl|ruby|node|osascript|pwsh")
_SCRIPT_OPTION = re.compile(r"-[A-Za-z]*[ce]|--(command|eval)")
_RUNS_ELSEWHERE = ("docker", "podman", "nerdctl", "kubectl", "ssh")


class CommandEngine(Engine):
    url_schemes = ()
    runs_the_command = True
    takes_text_in_pieces = True

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        if request.path or request.text_field != cls.default_text_field:
            yield 'protocol "command" has no path and no text_field; remove them'
        if not re.fullmatch(r"\w+", str(request.body.get(_FORMAT, "wav"))):
            yield f'body.{_FORMAT} should be a file\'s suffix, like "wav"'

    @classmethod
    def faults_in_command(cls, command: Sequence[str], request: RequestFormat) -> Iterator[str]:
        used = _placeholders_in(command)
        programs = [os.path.basename(word) for word in command]
        if elsewhere := next((program for program in programs if program in _RUNS_ELSEWHERE), None):
            yield f"{elsewhere} would run the engine where the guard can neither count its memory nor kill it"
        if any("{port}" in word for word in command):
            yield '{port} is for a server; with protocol "command", the program speaks one text and exits'
        if any(map(_may_be_run_as_code, (command[: end + 1] for end in range(len(command))))):
            yield (
                "a case's text or field could be run as code there; give it a word of its own, "
                """as in ["sh", "-c", 'speak "$1"', "sh", "{text}"]"""
            )
        if "text" in used and request.words_per_s:
            yield "an argument cannot come a word at a time; remove {text}, and the text goes to stdin"
        for name in sorted(used - {"text", "output"} - {f"body.{name}" for name in request.body}):
            yield f"{{{name}}} has no value; set request.{name}"
        for name in (name for name in request.body if name != _FORMAT and f"body.{name}" not in used):
            yield f"request.body.{name} would not reach the program; put {{body.{name}}} in the command"

    @classmethod
    def why_unsendable(cls, fields: Body, request: RequestFormat) -> str | None:
        unknown = [name for name in fields if name not in request.body]
        return f"it needs {{body.{unknown[0]}}} in the command, and a default in the body" if unknown else None

    @classmethod
    def describe(cls, request: RequestFormat) -> Iterator[str]:
        yield "a process for each; the text goes to {text} or else stdin, and the audio comes from {output} or stdout"
        if request.body:
            yield json.dumps(request.body, ensure_ascii=False)

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        self._key = secrets.token_hex(16)
        self._used = _placeholders_in(settings.command)

    def launch_of(self, launch: Launch, scratch: str) -> Launch:
        request = self.settings.request
        output = f".{request.body.get(_FORMAT, 'wav')}" if "output" in self._used else None
        plan = RunnerPlan(
            self.settings.port, list(self.settings.command), launch.cwd, output, scratch, request.max_response_bytes
        )
        return Launch(
            # With -E and in this folder, it finds our `monitors` whatever the arm's environment says.
            command=[sys.executable, "-E", "-m", command_runner.__name__, json.dumps(plan)],
            cwd=str(Path(command_runner.__file__).parents[1]),
            env=launch.env | {KEY_VARIABLE: self._key},
            has_brief_workers=True,
        )

    async def speak(self, body: Body, text: str, exchange: Exchange, *, timeout_s: float) -> None:
        async with exchange.noting_failure(timeout_s):
            with await connect_stamped(self.settings.host, self.settings.port) as sock:
                exchange.framing = "content-length" if "output" in self._used else "events"
                connection = EventConnection(sock, exchange, self.settings.request.max_response_bytes)
                await asyncio.get_running_loop().sock_sendall(sock, f"{self._key}\n".encode())
                await connection.receive()  # `ready`: the runner's own preparations are not timed
                sending = self._send(connection, body, text, exchange)
                await send_while_reading(sending, self._read_output(connection, exchange), exchange)

    async def _send(self, connection: EventConnection, body: Body, text: str, exchange: Exchange) -> None:
        values = {f"body.{name}": as_text(value) for name, value in (self.settings.request.body | body).items()}
        exchange.start_clock()
        await connection.send("run", {"values": values | {"text": _unlike_an_option(text)}})
        if "text" not in self._used:
            async for piece in timed_pieces(f"{text}\n", self.settings.request.words_per_s, exchange):
                await connection.send("text", {"text": piece})
        await connection.send("end", {})

    async def _read_output(self, connection: EventConnection, exchange: Exchange) -> None:
        while (event := await connection.receive()) and event.payload:
            exchange.append(event.payload, connection.arrival_ms())
        if event is None:
            return
        if fault := event.data["fault"]:
            raise InvalidAudio(f"the command {fault}")
        if exchange.is_empty and "output" in self._used:
            raise InvalidAudio("the command wrote nothing to {output}")
        if exchange.is_empty:
            raise InvalidAudio("the command wrote nothing to stdout; give it its option for that, or the file {output}")
        exchange.finish(connection.arrival_ms())


def _placeholders_in(command: Sequence[str]) -> set[str]:
    return {name for word in command for name in PLACEHOLDER.findall(word)}


def _may_be_run_as_code(words: Sequence[str]) -> bool:
    """Whether a case fills in the last of these words, and that is a program, a script, or more than a plain word."""
    *before, word = words
    if not _placeholders_in([word]) - {"output"}:
        return False
    follows_an_interpreter = any(_INTERPRETER.fullmatch(os.path.basename(earlier)) for earlier in before[:-1])
    is_script = follows_an_interpreter and _SCRIPT_OPTION.fullmatch(before[-1])
    return bool(not before or is_script or not _PLAIN_WORD.fullmatch(_ARMS_PLACEHOLDER.sub("", word)))


def _unlike_an_option(text: str) -> str:
    """A leading space is not spoken, and keeps a program from taking the text for an option or a file of options."""
    return f" {text}" if text.startswith(("-", "+", "@")) else text
