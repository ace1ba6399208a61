"""The text of a new arm. A known server's facts come from its shipped arm, so that there is one copy of them."""

import re
from pathlib import Path
from typing import NamedTuple

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import SHIPPED

_TEMPLATES = Path(__file__).parent / "templates"
_SHIPPED_ARMS = {
    "piper": "piper-ljspeech",
    "speaches": "speaches-piper",
    "kokoro": "kokoro",
    "mlx-audio": "fish-8bit-r2",
    "vllm-omni": "vllm-omni",
    "faster-cosyvoice": "faster-cosyvoice",
}
SERVERS = {name: _TEMPLATES / f"{name}.toml" for name in ("openai", "running")} | {
    name: SHIPPED / "arms" / f"{arm}.toml" for name, arm in _SHIPPED_ARMS.items()
}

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
    "load": ("Phases of concurrent requests, after the cases.", "[load]", "concurrency = [1, 4]"),
    "promotion": (
        "What a run must show to be promotable. It is frozen with the arm, so set it before the run.",
        "[promotion]",
        "min_cases = 60  # lower it for a smaller corpus",
        "max_error_percent = 15  # of the words, by `campaign transcribe`",
    ),
}


class Starter(NamedTuple):
    text: str
    files: list[Path]  # to be put beside it
    blanks: list[str]  # variables that have no value yet


def starter(server: str) -> Starter:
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
