"""`campaign init`: writes a new arm. A known server's facts come from its shipped arm, so that they have one copy."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import LOCAL, SHIPPED, known_arms
from campaign.support.errors import CampaignError
from campaign.support.files import write_new
from campaign.support.validation import did_you_mean, first_few

_TEMPLATES = Path(__file__).parent / "templates"
_SHIPPED_ARMS = {
    "piper": "piper-ljspeech",
    "wyoming-piper": "wyoming-piper",
    "espeak-ng": "espeak-ng",
    "say": "mac-say",
    "speaches": "speaches-piper",
    "kokoro": "kokoro",
    "kokoro-onnx": "kokoro-onnx",
    "mlx-audio": "fish-8bit-r2",
    "vllm-omni": "vllm-omni",
    "faster-cosyvoice": "faster-cosyvoice-r2",
}
SERVERS = {name: _TEMPLATES / f"{name}.toml" for name in ("openai", "running")} | {
    name: SHIPPED / "arms" / f"{arm}.toml" for name, arm in _SHIPPED_ARMS.items()
}
_OTHER_NAMES = {
    "wyoming": "wyoming-piper",
    "command": "espeak-ng",
    "kokoro-fastapi": "kokoro",
    "mlx": "mlx-audio",
    "vllm": "vllm-omni",
    "cosyvoice": "faster-cosyvoice",
}
_TO_EDIT = {"openai": ["server.command", "request.body"], "running": ["server.url", "request.body"]}

_HEADING = """\
# An arm: one exact configuration of a text-to-speech server. docs/reference/arm.md lists every key.
# `campaign check` validates it and launches nothing. It is published with each run, so type no secret here.

"""
_REMARKS = {  # each goes above the first line that starts so
    "corpus =": "The shipped 60 cases, or a file of yours: JSON, CSV, TSV, meta.lst, or text with a case a line.",
    "[vars]": 'What differs between machines. The frozen hash omits it. Fill in each "", or pass --var NAME=VALUE.',
    "[server]": "Where the speech comes from. A command runs under the memory guard, with no shell.",
    "[request]": "What is sent for each case, with its text added.",
    "[attestation]": "Where the server lists what it has loaded, as proof of the model.",
    "[compatibility]": "One streamed request after the cases, to see whether it really streams.",
    "[assets.": "Files that are hashed into the arm. {assets.NAME} is the path of each.",
    "[gates]": 'A reading beyond one of these stops the run. "off" switches a gate off.',
    "[remedy]": "What `campaign fit` tries, in order, after a stop.",
}
_TOKEN_CAPS = {"openai": "max_tokens", "running": "max_tokens", "vllm-omni": "max_new_tokens"}  # most have none
_OPTIONAL = {
    "assets": (
        "Name your model and your server's code here, or the arm's hash stays the same when they change.",
        "[assets.model]",
        'path = "models/small"  # a file or a folder; {assets.model} is its path',
    ),
    "playout": ("Limits on what a listener hears. They block promotion.", "[playout]", "max_p95_audible_ttfa_ms = 500"),
    "service": ("What the trials hold the server to.", "[service]", "listeners = 4", "text_characters = 2000"),
    "load": ("Phases of concurrent requests, after the cases.", "[load]", "concurrency = [1, 4]"),
    "promotion": (
        "What a run must show to be promotable. It is frozen with the arm, so set it before the run.",
        "[promotion]",
        "min_cases = 60  # lower it for a smaller corpus",
        "max_error_percent = 15  # of the words, by `campaign transcribe`",
    ),
}


class NewArm(NamedTuple):
    path: Path
    server: str | None  # its template
    files: list[Path]  # that it needs beside it
    kept: list[Path]  # those of them that were there already
    to_edit: list[str]  # keys that the user must fill in
    hides_shipped: bool


class Starter(NamedTuple):
    text: str
    files: list[Path]  # to be put beside it
    blanks: list[str]  # variables that have no value yet


def write_new_arm(name: str, server: str | None) -> NewArm:
    """Write an arm from a server's template, and overwrite nothing. With no `server`, the name may say which."""
    path = _free_path_for(name)
    server = _require_server(server) if server else _server_named(path.stem) or "openai"
    template = starter(server)
    return _write(path, server, template, _TO_EDIT.get(server, []) + [f"vars.{blank}" for blank in template.blanks])


def write_arm_for(name: str, url: str, api_key_env: str | None, tell: Callable[[str], None]) -> NewArm:
    """Write an arm that works with the server that is running at `url`. `tell` is given what each try came to."""
    from campaign.arms.discovery import discover  # late, as it loads the audio libraries

    path = _free_path_for(name)
    found = discover(url, api_key_env, tell)
    lines = ["[server]", f"url = {json.dumps(found.url)}", "", "[request]", *found.settings]
    if found.voices:
        lines.append(f"# For body.voice, it lists {first_few(found.voices, 5)}")
    if found.lacks_a_rate:
        lines.append("# sample_rate = 24000  # it sends raw samples, and does not state their rate")
    return _write(path, None, Starter("\n".join([*lines, ""]), [], []), ["request.sample_rate"] * found.lacks_a_rate)


def _write(path: Path, server: str | None, template: Starter, to_edit: list[str]) -> NewArm:
    hides_shipped = path.parent == LOCAL and path.stem in known_arms()
    beside = {path.with_name(file.name): file.read_bytes() for file in template.files}
    kept = [file for file in beside if os.path.lexists(file)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for file, content in beside.items():
            if file not in kept:
                write_new(file, content)
        write_new(path, template.text.encode())
    except OSError as error:
        raise CampaignError(f"cannot write {path}: {error.strerror}; give a path to a .toml elsewhere") from None
    return NewArm(path, server, list(beside), kept, to_edit, hides_shipped)


def _free_path_for(name: str) -> Path:
    if os.path.lexists(path := _path_for(name)):
        raise CampaignError(f"{path} is already there; edit it, or choose another name")
    return path


def _path_for(name: str) -> Path:
    if name.lower().endswith(".toml"):
        return Path(os.path.expanduser(name))
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise CampaignError(f"{name!r} cannot name an arm; use letters, digits and -, or give a path to a .toml")
    return LOCAL / f"{name}.toml"


def _server_named(typed: str) -> str | None:
    name = typed.lower().replace("_", "-")
    return name if name in SERVERS else _OTHER_NAMES.get(name)


def _require_server(typed: str) -> str:
    name = _server_named(typed)
    if name is None:
        advice = did_you_mean(typed, SERVERS) or f"choose from {', '.join(SERVERS)}"
        raise CampaignError(f"there is no template for {typed!r}; {advice}")
    return name


def starter(server: str) -> Starter:
    """The text of a new arm for one of SERVERS, with remarks and examples as comments."""
    source = SERVERS[server]
    text, arm = source.read_text(encoding="utf-8"), read_arm(source)
    own_files = [asset.path for asset in arm.assets.values() if asset.path]
    for name in own_files:
        text = text.replace(f'"{name}"', f'"{Path(name).name}"')
    for start, remark in _REMARKS.items():
        text = re.sub(rf"^(?=(?:#.*\n)*{re.escape(start)})", f"# {remark}\n", text, count=1, flags=re.MULTILINE)
    examples: dict[str, tuple[str, ...]] = dict(_OPTIONAL)
    if cap := _TOKEN_CAPS.get(server):
        field = f'field = "{cap}"  # in request.body'
        examples["remedy"] = (_REMARKS["[remedy]"], "[remedy]", field, "values = [1024, 512, 256]")
    for table, example in examples.items():
        if table not in arm.model_fields_set:
            text += "\n" + "".join(f"# {line}\n" for line in example)
    blanks = [name for name, default in arm.vars.items() if not default]
    return Starter(_HEADING + text, [source.parent / name for name in own_files], blanks)
