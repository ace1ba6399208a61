"""Each single value of an arm, with what its place says about whether it is a secret. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from campaign.support.privacy import KnownSecrets
from campaign.support.secret_names import is_secret_name, name_of_short_option
from campaign.support.secret_patterns import Span, secret_spans, with_secrets_masked
from campaign.support.secret_values import MASK, is_guessable

Place = tuple[int | str, ...]

# Hashes, and the names of things that must be found again.
_NEVER_SECRET = (
    *((key,) for key in ("assets", "corpus", "corpus_sha256", "extend", "unset", "parent_run", "promotion", "gates")),
    *(("request", key) for key in ("protocol", "case_fields", "send_files_as", "text_field", "audio_field")),
    ("remedy", "field"),
    ("voice", "reference"),
)
_ROUTES = {
    *(("server", key) for key in ("ready_path", "allocator_path")),
    ("server", "setup", "path"),
    ("request", "path"),
    ("attestation", "path"),
}
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_SCRIPT_FLAG = re.compile(r"-[eilux]*c|--(command|script|eval)")  # as in `sh -c`
_SPOKEN = re.compile(r"(.*[_-])?text")  # as `ref_text`, which may well read "your password is abc123"
_USER = re.compile(r"""[^\s/="':]*:$""")
_OTHER_HOST = re.compile(r"@(?!localhost\b|127\.|0\.0\.0\.0)\w[\w.-]*(:\d+)?")
_DESCRIBES_A_LOGIN = ("type", "kind", "scheme", "method", "mode", "user", "username", "name", "url", "host", "region")


class Setting(NamedTuple):
    place: Place
    name: str  # the key that it stands under, or the flag before it
    value: Any

    def secret_spans(self, *, random_words: bool = True) -> list[Span]:
        """Where `str(value)` holds secrets. A number can be one too."""
        if self._is_exempt or type(self.value) not in (str, int) or _SPOKEN.fullmatch(self.name):
            return []
        keys = tuple(step for step in self.place if isinstance(step, str))
        name = "model" if keys == ("attestation", "expect") else self.name
        name = "env" if keys[:2] == ("request", "headers_env") else name  # a variable's name, whatever the header's
        is_literal = not _SCRIPT_FLAG.fullmatch(name)
        spans = secret_spans(
            str(self.value), name, random_words=random_words, is_route=keys in _ROUTES, is_literal=is_literal
        )
        query = re.search(r"(?<=\?).+", str(self.value)) if keys == ("neighbours", "url") else None
        return [*(span for span in spans if span[0] < query.start()), query.span()] if query else spans

    def secrets(self, *, random_words: bool = True) -> list[str]:
        return [str(self.value)[start:end] for start, end in self.secret_spans(random_words=random_words)]

    def hidden_spans(self, known: KnownSecrets) -> list[Span]:
        """Where it holds secrets, its own or copies of `known` ones.

        Its digest is published, and would confirm a guess at a password. So a login's user and host are hidden too.
        """
        text, spans = str(self.value), self.secret_spans()
        if self._is_exempt or self._must_stay_valid:
            return spans
        shows_its_host = self.place[:1] == ("vars",) or self.place == ("server", "url")
        logins = () if shows_its_host else _logins_around(spans, text)
        return [*spans, *logins, *known.spans(text)]

    def is_guessable(self, known: KnownSecrets) -> bool:
        """Whether its masked form and its digest would together give its secrets away."""
        spans = self.hidden_spans(KnownSecrets()) or self.hidden_spans(known)  # a copy may bring its name along
        hidden = sorted({at for start, end in spans for at in range(start, end)})
        return bool(hidden) and is_guessable("".join(str(self.value)[at] for at in hidden))

    def masked(self, known: KnownSecrets) -> Any:
        if not isinstance(self.value, str):
            return MASK if self.secret_spans() else self.value
        return with_secrets_masked(self.value, lambda text: self._replace(value=text).hidden_spans(known))

    @property
    def _is_exempt(self) -> bool:
        return any(self.place[: len(start)] == start for start in _NEVER_SECRET)

    @property
    def _must_stay_valid(self) -> bool:
        """Whether it is in `[transcription]`, which is read back from a run as a table whose values have set forms."""
        return self.place[:1] == ("transcription",)


def _logins_around(passwords: Iterable[Span], text: str) -> Iterator[Span]:
    """The whole of `user:password@host`, for each password that stands in one."""
    for start, end in passwords:
        user, host = _USER.search(text, max(0, start - 200), start), _OTHER_HOST.match(text, end)
        if user and host:
            yield user.start(), host.end()


def map_settings(value: Any, change: Callable[[Setting], Any], place: Place = (), name: str = "") -> Any:
    """Applies `change` to each single value. `value` is an arm's tables, or the part of them at `place`."""
    if isinstance(value, dict):
        return {
            key: map_settings(item, change, (*place, key), _name_in_table(key, value, name, place))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            map_settings(item, change, (*place, index), _name_in_list(value, index, name))
            for index, item in enumerate(value)
        ]
    return change(Setting(place, name, value))


def settings_in(value: Any, place: Place = (), name: str = "") -> list[Setting]:
    found: list[Setting] = []
    map_settings(value, found.append, place, name)
    return found


def _name_in_table(key: str, table: dict[str, Any], name: str, place: Place) -> str:
    """The name that says whether the value at `key` is a secret: its own key, a label beside it, or its table's."""
    if place == ("remedy",) and key == "values":
        return str(table.get("field"))
    if "value" in table and key in ("name", "key", "value"):  # { name = "X-Api-Key", value = "..." }
        if key != "value":
            return "name"
        label = table.get("name") or table.get("key")
        return label if isinstance(label, str) else name
    return name if is_secret_name(name) and key not in _DESCRIBES_A_LOGIN else key


def _name_in_list(items: Sequence[Any], index: int, name: str) -> str:
    """The flag or header that stands before an item, or else the list's own name."""
    before = items[index - 1] if index else None
    if isinstance(before, str) and re.fullmatch(r"-[A-Za-z]", before):
        command = " ".join(map(str, items[max(0, index - 20) : index]))
        before = name_of_short_option(command, str(items[index])) or before
    is_label = isinstance(before, str) and (
        _FLAG.fullmatch(before) or (re.fullmatch(r"[A-Z][A-Za-z-]+", before) and is_secret_name(before))
    )
    return str(before) if is_label and not is_secret_name(name) else name
