"""Sizes and percentages, as people type them and as we spell them."""

import re

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_UNITS = {"TiB": TIB, "GiB": GIB, "MiB": MIB, "TB": 10**12, "GB": 10**9, "MB": 10**6, "KiB": KIB, "kB": 1000, "B": 1}
_TYPED_UNITS = (
    {unit.lower(): size for unit, size in _UNITS.items()}
    | {unit[:n].lower(): size for unit, size in _UNITS.items() if "i" in unit for n in (1, 2)}  # 4G, 4Gi
    | {f"{name}byte": 1000**power for power, name in enumerate(("", "kilo", "mega", "giga", "tera"))}
    | {f"{name}byte": 1000**power for power, name in enumerate("kmgt", 1)}
    | {f"{name}byte": 1024**power for power, name in enumerate(("kibi", "mebi", "gibi", "tebi"), 1)}
    | {"meg": 10**6, "gig": 10**9}
)
_SIZE = r"\+?([0-9]{0,19})(?:[.,]([0-9]{0,18}))?(?:e\+?([0-9]{1,2}))?[\s-]*([a-z]*)"
# Digits in groups of three, where the separator cannot be a decimal mark.
_GROUPED = r"[1-9][0-9]{0,2}(?:(?:[\s'\u2019][0-9]{3})+|(?:,[0-9]{3}){2,}|,[0-9]{3}(?=\.)|(?:\.[0-9]{3}){2,})(?![0-9])"
_LARGEST = 2**60


def parse_size(typed: object) -> int:
    """Bytes in `"512MiB"`, `"0.5 GiB"`, `"512MB"` (decimal) or a bare count."""
    if isinstance(typed, float) and typed.is_integer():
        typed = int(typed)
    text = str(typed).strip().lower().replace("_", "")
    if grouped := re.match(_GROUPED, text):
        text = re.sub("[^0-9]", "", grouped[0]) + text[grouped.end() :]
    elif re.match(r"[1-9][0-9]{0,2},[0-9]{3}(?![0-9])", text):
        meanings = (str(typed).strip().replace(",", mark) for mark in ("", "."))
        raise ValueError(f'{typed!r} is ambiguous; write "' + '" or "'.join(meanings) + '"')
    match = re.fullmatch(_SIZE, text)
    if not match or not (match[1] or match[2]):
        raise ValueError(f'{typed!r} is not a size; write it like "512MiB" or "1.5GiB", or "off"')
    whole, fraction, exponent = match[1], match[2] or "", int(match[3] or 0)
    unit = re.sub("(?<=.)s$", "", match[4])  # without a plural's s
    if unit and unit not in _TYPED_UNITS:
        raise ValueError(f"{typed!r} has an unknown unit; use MiB or GiB, or the decimal MB or GB")
    size: int = int(whole + fraction) * 10**exponent * _TYPED_UNITS.get(unit, 1) // 10 ** len(fraction)
    if not unit and size < MIB:
        raise ValueError(f'{typed!r} has no unit, so it would mean bytes; write "{typed}MiB" or "{typed}GiB"')
    if size > _LARGEST:
        raise ValueError(f'{typed!r} is more than any machine has; write "off" to switch the gate off')
    return size


def parse_percent(typed: object) -> float:
    """The number in `15`, `"15%"` or `"15 percent"`."""
    try:
        percent = float(re.sub(r"(%|per ?cent)$", "", str(typed).strip().lower()).replace(",", "."))
    except ValueError:
        percent = -1
    if not 0 <= percent <= 100:
        raise ValueError(f'{typed!r} is not a percentage; write a number from 0 to 100, or "off"')
    return percent


def spell_size(size: int) -> str:
    """The exact size in the largest unit that divides it: `512MiB`."""
    if size == 0:
        return "0MiB"
    return next(f"{size // step}{unit}" for unit, step in _UNITS.items() if size % step == 0)


def round_size(size: float) -> str:
    """The size for a reader: `694.4 MiB`."""
    unit, step = ("GiB", GIB) if abs(size) >= 10 * GIB else ("MiB", MIB)
    return f"{size / step:z.1f}".removesuffix(".0") + f" {unit}"
