"""German, French, Italian, Portuguese and Spanish, with one spelling for each number, time, date and common unit."""

import re
from decimal import Decimal

from text_to_num import alpha2digit  # type: ignore[import-untyped]

_MONTHS = {
    "de": "januar februar märz april mai juni juli august september oktober november dezember",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "pt": "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
}
_DAYS = {
    "de": "montag dienstag mittwoch donnerstag freitag samstag sonntag gestern heute morgen",
    "es": "lunes martes miércoles jueves viernes sábado domingo ayer hoy mañana",
    "fr": "lundi mardi mercredi jeudi vendredi samedi dimanche hier aujourd demain",
    "it": "lunedì martedì mercoledì giovedì venerdì sabato domenica ieri oggi domani",
    "pt": "segunda terça quarta quinta sexta sábado domingo ontem hoje amanhã",
}
LANGUAGES = frozenset(_MONTHS)
# These are articles too, so they stay words until they stand against a figure.
WORDS_FOR_ONE = re.compile(r"ein(s|e[mnrs]?)?|un[aeo]?|uma?")
WORDS_FOR_A_PART = re.compile(
    r"\w*(halb|viertel|drittel)\w*|(demi|quart|cuart|tiers|ter[cçz]|mezz|medi|mei)[aeio]?o?s?"
)

_PERCENT = r"\b(?:prozent|pour ?cent|por ciento|p[eo]r cento)\b"
_SIZES = {"": "", "mill?i": "m", "(?:kilo|kiló|quilo|quilô|chilo)": "k"}
_MEASURES = {"gramm?[aeio]?s?": "g", "lit(?:er|r[eio])[ns]?": "l", "m[eè]t(?:er|r[eio])[ns]?": "m"}
_UNITS = {size + measure: prefix + unit for size, prefix in _SIZES.items() for measure, unit in _MEASURES.items()}
_UNITS |= {"euros?": "€", "d[oó]ll?ar(?:e?s|i)?": "$", "grad(?:os?|i)?|degrés?|graus?": "°"}
_HOURS = r"(?:h|uhr|heures?|horas?)"


def date_words(language: str | None) -> frozenset[str]:
    return frozenset(f"{_MONTHS[language]} {_DAYS[language]}".split() if language in _MONTHS else ())


def in_one_spelling(text: str, language: str) -> str:
    """`text` is in lower case, and its numbers are ungrouped and have a decimal point."""
    text = re.sub(_PERCENT, "%", text)  # first, or "pour cent" is a hundred
    text = re.sub(r"(?<=\d )(mio|mrd)\b\.?", lambda found: "1000000" if found[1] == "mio" else "1000000000", text)
    # The library writes a decimal comma, and takes Portuguese weekdays for ordinals.
    pieces = re.split(r"(\w+-feira)", text)
    text = "".join(piece if at % 2 else alpha2digit(piece, language, 2) for at, piece in enumerate(pieces))
    text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    text = re.sub(r"\b(\d{1,3}(?:\.\d+)?|\w+) (10{6}|10{9})\b", _multiplied, text)
    text = re.sub(r"(?<=00000) d(?:[ei] |')", " ", text)  # "deux millions d'euros"
    text = _with_dates_in_words(text, _MONTHS[language].split())
    text = re.sub(rf"\b(\d\d?) ?{_HOURS} ?([0-5]\d)\b", r"\1:\2", text)
    text = re.sub(rf"\b(\d\d?)\.([0-5]\d)(?= ?{_HOURS}\b)", r"\1:\2", text)
    text = re.sub(rf"(?<![\d:])0?(\d\d?:[0-5]\d)(?![\d:])(?: ?{_HOURS}\b)?", r"\1", text)
    text = re.sub(rf"(?<![\d:.])0?(\d\d?)(?::00(?![\d:])| ?{_HOURS}\b)", r"\1", text)
    for name, short in _UNITS.items():
        text = re.sub(rf"(?<=\d) ?(?:{name})\b", f" {short}", text)
    text = re.sub(r"° ?celsius\b", "°c", text)
    text = re.sub(r"(?<=km) (?:pro|par|por|all') ?(?:stunde|heure|h?ora)\b", "/h", text)
    text = re.sub(
        r"(?<![\d.])(\d+) ?([€$]) (?:con |et |e |und )?(\d\d)\b(?![.:]\d)(?: c[eéê]nt\w*)?", r"\1.\3 \2", text
    )
    return re.sub(r"(?<=\d)\.00(?= ?[€$£])", "", text)


def _multiplied(found: re.Match[str]) -> str:
    """The library makes "2.5 1000000" of "2,5 Millionen"."""
    count = "1" if WORDS_FOR_ONE.fullmatch(found[1]) else found[1]
    is_a_count = re.fullmatch(r"\d{1,3}(\.\d+)?", count)
    return f"{Decimal(count) * int(found[2]):.0f}" if is_a_count else found[0]


def _with_dates_in_words(text: str, months: list[str]) -> str:
    """As "5 mars 2024". All these languages write the day before the month."""

    def named(found: re.Match[str]) -> str:
        day, month = int(found["day"]), int(found["month"])
        year = found["year"] if len(found["year"]) == 4 else f"20{found['year']}"
        return f"{day} {months[month - 1]} {year}" if 1 <= day <= 31 and 1 <= month <= 12 else found[0]

    text = re.sub(r"\b(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)\b", named, text)
    day_and_month = r"(?<![\d./-])(?P<day>\d\d?)(?P<mark>[./-])(?P<month>\d\d?)(?P=mark)"
    text = re.sub(rf"{day_and_month}(?P<year>\d{{4}}|[0-4]\d)(?![./-]?\d)", named, text)
    month = "|".join(months)
    text = re.sub(rf"\b(?:ersten?|premier|prim(?:o|ero|eiro)|1er)(?= (?:de )?(?:{month})\b)", "1", text)
    text = re.sub(rf"(?<=\d) de (?=(?:{month})\b)", " ", text)
    return re.sub(rf"\b({month}) del? (?=\d{{4}}\b)", r"\1 ", text)
