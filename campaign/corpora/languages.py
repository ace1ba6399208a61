"""Which language a case's label names. The label itself is hashed as it was typed."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec

LANGUAGE_ADVICE = 'write a code or a name, like "de", "de-DE" or "German"'


def knows_languages() -> bool:
    """Whether the library of languages' names is installed. It comes with the `quality` extra."""
    return all(map(find_spec, ("langcodes", "language_data")))


@lru_cache(maxsize=1024)
def language_code(label: str) -> str | None:
    """The code for a label: `de` for `de-DE`, `deu`, `German` or `Deutsch`. None if it names no language."""
    if label == "en":  # the shipped corpus need not wait for the library
        return label
    import langcodes

    label = unicodedata.normalize("NFKC", label)  # a Chinese or Japanese keyboard types full-width letters
    first_part = re.split(r"[-_ .@]", label)[0]  # of `de_DE.UTF-8` or `en US`
    for look_up, text in ((langcodes.get, label), (langcodes.find, label), (langcodes.get, first_part)):
        with suppress(ValueError, LookupError):
            if (language := look_up(text)).is_valid():
                code = language.prefer_macrolanguage().language
                return None if code in ("mul", "mis", "zxx") else code
    return None


def language_name(code: str) -> str:
    import langcodes

    return langcodes.get(code).language_name()
