"""What is to be run, whichever manager runs it: the arm, with its placeholders filled and its secrets taken out."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from campaign.arms.placeholders import expand
from campaign.arms.requirements import find_program
from campaign.arms.resolve import INHERITED_VARIABLES, OF_A_LOGIN, ResolvedArm
from campaign.arms.secrets import masked_settings
from campaign.speech.engine import Engine, RequestFormat, as_text
from campaign.speech.protocols.plain_http import HttpEngine
from campaign.supervisor.address import LOOPBACK, address_of_url
from campaign.support.command_lines import variable
from campaign.support.secret_values import MASK
from monitors.link import Launch

SECRETS = "secrets.env"
SCRATCH = "work"


@dataclass(frozen=True)
class ServicePlan:
    """Where a secret stood in a command, there is a `variable`."""

    name: str
    folder: Path  # of the export
    launch: Launch  # with no command for a server that was running already
    secrets: dict[str, str]  # the variables to fill in, each with where it goes
    setup: list[list[str]]  # commands to run, in order, after each start
    setup_limit_s: float
    url: str | None  # None for a command that speaks one text
    request: RequestFormat  # with each secret masked
    headers: dict[str, str]
    fields: dict[str, str] = field(default_factory=dict)  # of the body, by placeholder, where a command is given them
    may_detach: bool = False  # the command can exit 0 and leave the server running
    is_container: bool = False
    pinned_image: str | None = None


def plan_service(resolved: ResolvedArm, port: int | None, folder: Path) -> ServicePlan:
    """The assets must be at hand."""
    arm = _without_secrets(resolved)
    server, request, secrets = arm.arm.server, arm.arm.request, _Secrets()
    launch = arm.launch(port)
    for name in server.pass_env:
        was_set = resolved.environment is None or name in resolved.environment
        if was_set and name not in (*INHERITED_VARIABLES, *server.env):
            secrets.places[name] = "server.pass_env"
    secrets.places |= {
        name: f"server.env.{name}: {value}"
        for name, value in launch.env.items()
        if name in server.env and MASK in value
    }
    left_out = {*secrets.places, *(name for name in OF_A_LOGIN if name not in server.env)}
    launch = Launch(
        command=secrets.taken_from(_with_its_program(launch.command, launch), "server.command"),
        cwd=str(folder / SCRATCH) if resolved.runs_in_scratch else os.path.normpath(launch.cwd),
        env={name: value for name, value in launch.env.items() if name not in left_out},
        stop_command=secrets.taken_from(_with_its_program(launch.stop_command, launch), "server.stop_command"),
    )
    url, headers = _url(arm, port), _headers(arm)
    setup = [secrets.taken_from(each, "server.setup") or [] for each in _setup(arm, port, url or "", headers)]
    if setup:
        secrets.places |= dict.fromkeys(request.secret_variables, "the setup requests' headers")
    body, fields = arm.bodies(port).shared, {}
    for name, value in body.items() if request.engine_class.runs_the_command else ():
        fields[f"body.{name}"] = secrets.taken(as_text(value), "", f"request.body.{name}")
    return ServicePlan(
        name=re.sub(r"[^A-Za-z0-9_.-]+", "-", resolved.name).strip("-.")[:100] or "tts",
        folder=folder,
        launch=launch,
        secrets=secrets.places,
        setup=setup,
        setup_limit_s=server.ready_timeout_s + sum(step.timeout_s for step in server.setup),
        url=url,
        request=replace(request.format, body=body),
        headers=headers,
        fields=fields,
    )


def _without_secrets(resolved: ResolvedArm) -> ResolvedArm:
    """The arm with its variables filled in and its secrets masked. Its paths, which may look random, come later."""
    arm, known = resolved.arm, resolved.known_secrets
    values = {f"vars.{name}": value for name, value in resolved.variables.items()}
    tables = {
        "server": arm.server.model_dump(include={"command", "env", "stop_command", "setup", "ready_path"}),
        "request": arm.request.model_dump(include={"path", "body", "headers"}),
    }
    masked = masked_settings(expand(tables, values), known)
    setup = [
        step.model_copy(update=fields) for step, fields in zip(arm.server.setup, masked["server"]["setup"], strict=True)
    ]
    server = arm.server.model_copy(update=masked["server"] | {"setup": setup})
    request = arm.request.model_copy(update=masked["request"])
    return replace(resolved, arm=arm.model_copy(update={"server": server, "request": request}))


class _Secrets:
    """Names a variable for each secret that is taken out of a command."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}
        self._numbers = count(1)

    def taken_from(self, command: list[str] | None, key: str) -> list[str] | None:
        return command and [
            self.taken(word, before, key) for before, word in zip(["", *command], command, strict=False)
        ]

    def taken(self, word: str, before: str, key: str) -> str:
        first, *pieces = word.split(MASK)
        for position, piece in enumerate(pieces, 1):
            name = f"SECRET_{next(self._numbers)}"
            which = f", number {position}" if len(pieces) > 1 else ""
            self.places[name] = f"{key}{which}: {f'{before} ' if before.startswith('-') else ''}{word}"
            first += variable(name) + piece
        return first


def _with_its_program(command: list[str] | None, launch: Launch) -> list[str] | None:
    """The command with its program's whole path, as a service manager has a PATH of its own."""
    return command and [find_program(command[0], launch) or command[0], *command[1:]]


def _url(resolved: ResolvedArm, port: int | None) -> str | None:
    server, request = resolved.arm.server, resolved.arm.request
    if server.url:
        return address_of_url(server.url, request.format.path).url
    return next((f"{scheme}://{LOOPBACK}:{port}" for scheme in request.engine_class.url_schemes), None)


def _headers(resolved: ResolvedArm) -> dict[str, str]:
    request = resolved.arm.request
    bearer = {"Authorization": f"Bearer {variable(request.api_key_env)}"} if request.api_key_env else {}
    return request.headers | {name: variable(holder) for name, holder in request.headers_env.items()} | bearer


def _setup(resolved: ResolvedArm, port: int | None, url: str, headers: dict[str, str]) -> Iterator[list[str]]:
    """The wait for the server, and then its setup requests."""
    server = resolved.arm.server

    def patiently(limit_s: float) -> list[str]:
        waiting = ["--retry", f"{limit_s:.0f}", "--retry-delay", "1", "--retry-all-errors"]
        return [*waiting, "--retry-max-time", f"{limit_s:.0f}", "--output", os.devnull]

    if server.setup and server.ready_path:
        yield [*_curl(url + server.ready_path, headers, None, ""), *patiently(server.ready_timeout_s)]
    for step in server.setup:
        body = json.dumps(resolved.filled(step.body, port, "server", "setup"), ensure_ascii=False)
        yield [*_curl(url + step.path, headers, body, "application/json"), *patiently(step.timeout_s)]


def example_request(plan: ServicePlan, engine: type[Engine], text: str) -> list[str] | None:
    """A command that asks for this text, for a protocol that curl speaks."""
    if not issubclass(engine, HttpEngine):
        return None
    target, content = engine.encode(plan.request, plan.request.body, text)
    return _curl(f"{plan.url}{target}", plan.headers, content, engine.content_type)


def _curl(url: str, headers: dict[str, str], content: str | None, content_type: str) -> list[str]:
    command = ["curl", "-fsSg", "--noproxy", LOOPBACK, url]
    if content is not None and "content-type" not in map(str.lower, headers):
        headers = headers | {"Content-Type": content_type}
    for name, value in headers.items():
        command += ["-H", f"{name}: {value}"]
    return command if content is None else [*command, "--data-raw", content]
