"""What a server's own files lead to: the modules that its script imports, and the models that they name."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.listing import NotCovered, files_behind, holds_a_model, names_in
from campaign.supervisor.fingerprint.pointers import Mention, Pointer, hub_snapshot, module_in, paths_in
from campaign.support.file_hashes import stamp_of
from monitors.sizes import MIB

_MOST_BYTES = MIB // 16  # a longer file is data, such as a vocabulary
_IMPORT = re.compile(r"(?:^|[:;])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_LITERAL = re.compile(r"""#.*|["']([\w~./@+-]+)["']""")
# A comment, or a quoted or bare word that may be a field's name. JSON, YAML, TOML and INI are alike in these.
_TOKEN = re.compile(r"""#.*|(?:"([^"\n]*)"|'([^'\n]*)'|([\w~./][\w~./+@-]*))([ \t]*[:=])?""")


def with_references(pointers: Iterable[Pointer], cwd: str | None, env: Mapping[str, str]) -> Iterator[Pointer]:
    """Each pointer, and then what it leads to. `cwd` and `env` are the server's."""
    for pointer in pointers:
        yield pointer
        if pointer.scope == "all" and kinds.is_settings(pointer.path):
            yield from _named_in(pointer, _settings_in(pointer.path), cwd, env)
        elif (pointer.is_program and pointer.path.endswith(".py")) or pointer.key.endswith(".module"):
            modules = list(_imported_by(pointer))
            yield from modules
            for module in (pointer, *modules):
                named = _named_in(module, _literals_in(module.path), cwd, env)
                yield from (found for found in named if not kinds.is_clip(found.path))  # in code, most are output


def _imported_by(program: Pointer) -> Iterator[Pointer]:
    """The modules and packages beside it that it imports, directly or not. Other scripts there do not count."""
    folder = os.path.dirname(os.path.realpath(program.path))
    beside = {name.removesuffix(".py") for name in names_in(folder)} - {kinds.stem_of(program.path)}
    waiting = [program]
    while waiting:
        for name in sorted(beside.intersection(_imports(waiting.pop()))):
            beside.remove(name)
            modules = list(module_in(f"{program.key} > {name}", folder, name))
            waiting += modules
            yield from modules


def _imports(module: Pointer) -> Iterator[str]:
    with suppress(NotCovered):
        for file in files_behind(module, ()):
            for package, modules in _IMPORT.findall(_text_of(file.path, MIB)) if file.path.endswith(".py") else ():
                yield from [package] if package else re.findall(r"(?:^|,)\s*(\w+)", modules)


def _settings_in(path: str) -> Iterator[Mention]:
    field = ""
    for *spellings, ends_a_name in _TOKEN.findall(_text_of(path, _MOST_BYTES)):
        if ends_a_name:
            field = "".join(spellings)
        elif not kinds.names_output(field) and not kinds.names_cache(field):
            yield Mention("", field, "".join(spellings))


def _literals_in(path: str) -> Iterator[Mention]:
    return (Mention("", "literal", text) for text in dict.fromkeys(_LITERAL.findall(_text_of(path, _MOST_BYTES))))


def _named_in(file: Pointer, texts: Iterable[Mention], cwd: str | None, env: Mapping[str, str]) -> Iterator[Pointer]:
    """Models, their folders and reference clips, by a path from `cwd` or else from the file's own folder."""
    uses = Counter[str]()
    for mention in (mention for mention in texts if re.search(r"[^\W\d]", mention.text)):
        paths = list(paths_in(mention, cwd)) or list(paths_in(mention, os.path.dirname(file.path)))
        for pointer in (*_inputs_among(paths), *hub_snapshot(mention, env)):
            name = f"{mention.option} {os.path.basename(mention.text)}"  # so that no other's coming or going moves it
            uses[name] += 1
            yield pointer._replace(key=f"{file.key} > {name} {uses[name]}")


def _inputs_among(paths: Iterable[Mention]) -> Iterator[Pointer]:
    for key, field, path in paths:
        if holds_a_model(names_in(path)):
            yield Pointer(key, path, "models")
        elif os.path.isfile(path) and (kinds.is_model(path) or kinds.is_clip(path)):
            yield Pointer(key, path, is_fixed=kinds.is_fixed(field, path))


def _text_of(path: str, most_bytes: int) -> str:
    if (stamp := stamp_of(path)) and stamp.size <= most_bytes and not kinds.holds_credentials(path):
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    return ""
