"""`init`."""

import os
import re
import shlex
from pathlib import Path

from campaign.arms.catalog import LOCAL, known_arms
from campaign.arms.starter import SERVERS, starter
from campaign.cli.output import Output
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, write_new
from campaign.support.validation import did_you_mean

_OTHER_NAMES = {"kokoro-fastapi": "kokoro", "mlx": "mlx-audio", "vllm": "vllm-omni", "cosyvoice": "faster-cosyvoice"}
_TO_EDIT = {"openai": ["server.command", "request.body"], "running": ["server.url", "request.body"]}


def write_arm(name: str, kind: str | None, output: Output) -> None:
    out = output.out
    path = _place_for(name)
    server = _server(kind) if kind else _known(path.stem) or "openai"
    if os.path.lexists(path):
        raise CampaignError(f"{path} is already there; edit it, or choose another name")
    hides_shipped = path.parent == LOCAL and path.stem in known_arms()
    new = starter(server)
    beside = {path.with_name(file.name): file.read_bytes() for file in new.files}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        missing = {file: content for file, content in beside.items() if not os.path.lexists(file)}
        for file, content in (missing | {path: new.text.encode()}).items():
            write_new(file, content)
    except OSError as error:
        raise CampaignError(f"cannot write {path}: {error.strerror}; give a path to a .toml elsewhere") from None
    to_edit = _TO_EDIT.get(server, []) + [f"vars.{name}" for name in new.blanks]
    if output.as_json:
        files = [str(file) for file in beside]
        out.write(pretty_json({"path": str(path), "server": server, "files": files, "to_edit": to_edit}))
        return
    out.field("Wrote", f"{path}, from the {server} template", wrap=False)
    for file in beside:
        out.field("", f"{file}{'' if file in missing else ' was there already, and is kept'}", wrap=False)
    if hides_shipped:
        out.field("Note", f"in this folder, it takes the place of the shipped {path.stem}")
    if not kind and server == "openai":
        out.field("Others", f"--server {', '.join(name for name in SERVERS if name != server)}")
    if to_edit:
        out.field("Fill in", " and ".join(to_edit))
    out.field("Then", f"campaign check {shlex.quote(name)}", wrap=False)
    out.field("", f"campaign run {shlex.quote(name)}", wrap=False)


def _place_for(name: str) -> Path:
    if name.lower().endswith(".toml"):
        return Path(os.path.expanduser(name))
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise CampaignError(f"{name!r} cannot name an arm; use letters, digits and -, or give a path to a .toml")
    return LOCAL / f"{name}.toml"


def _known(typed: str) -> str | None:
    name = typed.lower().replace("_", "-")
    return name if name in SERVERS else _OTHER_NAMES.get(name)


def _server(typed: str) -> str:
    if not (name := _known(typed)):
        advice = did_you_mean(typed, SERVERS) or f"choose from {', '.join(SERVERS)}"
        raise CampaignError(f"there is no template for {typed!r}; {advice}")
    return name
