"""Numbers that are written with marks between them, and the ways that English reads each aloud.

"1/2", "10-15", "6:45" and "2024-03-05" are one word each, because the mark is part of what they mean.
"""

import re
from collections.abc import Iterator
from fractions import Fraction

_NUMBER = r"\d+(?:\.\d+)?"
NOTATION = rf"(?<![\d.])(?:\d{{1,2}}\.\d{{1,2}}\.\d{{4}}(?![.\d]*\d)|{_NUMBER}(?:[-/:]{_NUMBER})+)"
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DIGITS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_ROMAN_ONES = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
# A single letter is more often a letter.
ROMAN = {numeral: n for n in range(40) if len(numeral := "x" * (n // 10) + _ROMAN_ONES[n % 10]) > 1}
_PARTS = {
    2: "half",
    3: "third",
    4: "quarter fourth",
    5: "fifth",
    6: "sixth",
    7: "seventh",
    8: "eighth",
    9: "ninth",
    10: "tenth",
    12: "twelfth",
    16: "sixteenth",
    100: "hundredth",
}
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)")
_CODE = re.compile(r"\d+(-\d+){2,}|0\d+-\d+|\d+-0\d+|\d{3}(\d\d)?-\d\d(?!00)\d\d")  # like a telephone number
_ROUND_RANGE = re.compile(r"[1-9]\d*(0|25|75)-[1-9]\d*(0|25|75)")  # 250-1250 is no telephone number
_COMMON_FRACTION = re.compile(r"(\d+-)?(1/[2348]|2/3|3/4|[357]/8)")
_YEAR_AND_MONTH = re.compile(r"(?P<year>(19|20)\d\d)[-/](?P<month>0[1-9]|1[0-2])")
_MONTH_AND_YEAR = re.compile(r"(?P<month>0?[1-9]|1[0-2])[-/](?P<year>(19|20)\d\d)")
_LONGEST = 40  # characters


def is_notation(word: str) -> bool:
    return bool(re.fullmatch(NOTATION, word))


def may_be_regrouped(word: str) -> bool:
    """Whether only the digits matter, as in a time or a telephone number, unlike a range, a fraction or a date."""
    is_code = _CODE.fullmatch(word) and not _ROUND_RANGE.fullmatch(word) and not any(_dates(word))
    return bool(is_code) or is_clock_time(word)


def is_clock_time(word: str) -> bool:
    return bool(_CLOCK.fullmatch(word))


def is_common_fraction(word: str) -> bool:
    return bool(_COMMON_FRACTION.fullmatch(word))


def readings(word: str) -> Iterator[str]:
    """Texts that say the same as this notation."""
    if len(word) > _LONGEST:
        return
    if not is_common_fraction(word):  # "one two" is not a half
        yield re.sub("[-/:]", " ", word)
    yield word.replace("-", " dash ").replace("/", " slash ").replace(":", " colon ")
    yield re.sub(r"(?<![\d.])0(?=\d)", "", word)
    for year, month, day in _dates(word):
        yield from _date_readings(year, month, day)
    if found := _YEAR_AND_MONTH.fullmatch(word) or _MONTH_AND_YEAR.fullmatch(word):
        yield f"{MONTHS[int(found['month']) - 1]} {found['year']}"
    if may_be_regrouped(word):
        yield re.sub("[-:]", "", word)
    if clock := _CLOCK.fullmatch(word):
        yield from _clock_readings(int(clock[1]), int(clock[2]))
    elif pair := re.fullmatch(rf"({_NUMBER})([-:])({_NUMBER})", word):
        yield from _range_readings(*pair.groups())
    elif fraction := re.fullmatch(r"(?:(\d+)-)?(\d+)/(\d+)", word):
        yield from _fraction_readings(fraction[1], int(fraction[2]), int(fraction[3]))
    elif re.fullmatch(r"\d+\.\d+/\d+", word):
        yield word.replace("/", " out of ")
    elif duration := re.fullmatch(r"(\d+):(\d\d):(\d\d)", word):
        yield from (word.replace(":", "."), word.removesuffix(":00"))
        yield "{} hours {} minutes and {} seconds".format(*duration.groups())


def _dates(word: str) -> Iterator[tuple[str, int, int]]:
    """Each year, month and day that it may be. Only a date that starts with its year has one sure order."""
    if found := re.fullmatch(r"(\d{4})([-/])(\d\d?)\2(\d\d?)", word):
        orders = [(found[1], int(found[3]), int(found[4]))]
    elif found := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", word):
        orders = [(found[4], int(found[1]), int(found[3])), (found[4], int(found[3]), int(found[1]))]
    else:
        orders = []
    return ((year, month, day) for year, month, day in orders if is_a_day(month, day))


def _date_readings(year: str, month: int, day: int) -> Iterator[str]:
    name = MONTHS[month - 1]
    yield from (f"{name} {day}, {year}", f"{year}, {name} {day}")
    yield from (f"{month}/{day}/{year}", f"{month:02}/{day:02}/{year}")
    # As recognisers write "twenty twenty-four oh three oh five".
    yield from (f"{year}{mark}{month:02}{day:02}" for mark in (", ", "-"))
    yield f"{year}.{month:02}.{day:02}"
    yield ", ".join([year, *(f"zero {DIGITS[part - 1]}" if part < 10 else str(part) for part in (month, day))])
    if len(year) == 2:
        yield from (f"{name} {day}, {century}{year}" for century in ("19", "20"))


def is_a_day(month: int, day: int) -> bool:
    return 1 <= month <= 12 and 1 <= day <= 31


def _clock_readings(hour: int, minute: int) -> Iterator[str]:
    on_the_dial = hour % 12 or 12
    half_of_day = "am" if hour % 24 < 12 else "pm"
    for said_hour, ending in ((hour, ""), (on_the_dial, half_of_day)):
        yield from (f"{said_hour}{mark}{minute:02} {ending}" for mark in (":", ".", "-", " ", ""))
        if minute < 10:
            yield f"{said_hour} oh {minute} {ending}" if minute else f"{said_hour} {ending}"
    if minute in (15, 30, 45):
        phrase = {15: "quarter past", 30: "half past", 45: "quarter to"}[minute]
        said_hour = on_the_dial % 12 + 1 if minute == 45 else on_the_dial
        yield from (f"{article} {phrase} {said_hour}" for article in ("", "a"))
    if minute == 0 and hour % 12 == 0:
        yield "noon" if hour == 12 else "midnight"
    yield f"{hour} to {minute}"  # a ratio


def _range_readings(first: str, mark: str, last: str) -> Iterator[str]:
    """The readings of a range, a score or a ratio."""
    yield f"{first} to {last}"
    if mark == "-":
        yield from (f"{first} {word} {last}" for word in ("through", "and", "or"))
        if last == "0":
            yield f"{first} nil"
        if first.endswith("000") and last.endswith("000"):
            yield f"{first[:-3]} to {last}"  # "one to two thousand"
        if (len(first), len(last)) == (4, 2):
            yield f"{first} to {first[:2]}{last}"


def _fraction_readings(whole: str | None, top: int, bottom: int) -> Iterator[str]:
    before = f"{whole} and " if whole else ""
    yield from (f"{before}{top} {word} {bottom}" for word in ("over", "out of", "of", "divided by"))
    for part in _PARTS.get(bottom, "").split():
        counts = ["1", "a", "an", ""] if top == 1 else [str(top)]
        for count in counts:
            name = part if top == 1 else f"{part}s"
            yield from (f"{before}{count} {name} {link}" for link in ("", "a", "an", "of", "of a", "of an"))
    if top < bottom and 1000 % Fraction(top, bottom).denominator == 0:
        yield f"{int(whole or 0)}{str(top / bottom)[1:]}"
    if not whole and not (top < bottom and bottom in (2, 3, 4, 8, 16)):  # "1/2 cup" is never the second of January
        days = ((top, bottom), (bottom, top))
        yield from (f"{MONTHS[month - 1]} {day}" for month, day in days if is_a_day(month, day))
        if top >= bottom:
            yield f"{top}-{bottom}"  # like 24/7
