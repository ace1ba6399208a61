"""German, French, Italian, Portuguese and Spanish, with one spelling for each number, time, date and common unit."""

import re
from collections.abc import Iterator
from decimal import Decimal

from text_to_num import alpha2digit  # type: ignore[import-untyped]

from campaign.quality.words.differences import word_set
from campaign.quality.words.notation import is_a_day, is_common_fraction
from campaign.quality.words.units import INCH_MARK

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
WORDS_FOR_ONE = re.compile(r"ein(s|mal|e[mnrs]?)?|un[aeo]?|uma?")
WORDS_FOR_A_PART = re.compile(
    r"\w*(halb|viertel|drittel)\w*|(demi|quart|cuart|tiers|ter[cçz]|mezz|medi|mei)[aeio]?o?s?"
)
# Words that say how often or how much. A slash joins those that say the same.
_AMOUNT_WORDS = {
    "de": "einmal/einmalig/x doppelt/doppelte/doppelten/doppelter/doppeltes/zweifach/zweifache "
    "dreifach/dreifache/dreifachen halb/halbe/halben/halber/halbes/hälfte drittel viertel beide/beiden dutzend",
    "es": "vez/x doble triple medio/media/mitad tercio ambos/ambas docena",
    "fr": "fois/x double triple demi/demie/moitié tiers quart douzaine",
    "it": "volta/x doppio/doppia triplo/tripla mezzo/mezza/metà entrambi/entrambe dozzina",
    "pt": "vez/x dobro/duplo/dupla triplo/tripla meio/meia/metade terço ambos/ambas dúzia",
}
_AMOUNTS = {
    language: {word: alike for alike in words.split() for word in alike.split("/")}
    for language, words in _AMOUNT_WORDS.items()
}
_BEFORE_A_DATE = word_set("le du au el del al il dal dia em de até")
_SHORT_DATE = re.compile(
    r"(?P<before>\w* ?)(?<![\d.,/])(?P<day>\d\d?)(?P<mark>[./])(?P<month>\d\d?)(?!\d|[,./]\d)(?P<dot>\.?)"
)

# "fünften dritten", once the library has put it in digits. It leaves "ersten" as a word.
_GERMAN_ORDINALS = re.compile(
    r"(?<![\d.])\b(?P<day>\d\d?(?=\.)|erste[nr])\.? (?P<month>\d\d?(?=\.(?!\d))|erste[nr])\.?"
)
_PLUS = r"(?:plus|más|più|mais)"
_TIMES = r"(?:mal|fois|veces|vez|volte|volta|vezes)"
_PERCENT = r"\b(?:prozent|pour ?cent|por ciento|p[eo]r cento)\b"
_SIZES = {"": "", "mill?i": "m", "(?:kilo|kiló|quilo|quilô|chilo)": "k"}
_MEASURES = {"gramm?[aeio]?s?": "g", "lit(?:er|r[eio])[ns]?": "l", "m[eè]t(?:er|r[eio])[ns]?": "m"}
_UNITS = {size + measure: prefix + unit for size, prefix in _SIZES.items() for measure, unit in _MEASURES.items()}
_UNITS |= {"euros?": "€", "d[oó]ll?ar(?:e?s|i)?": "$", "grad(?:os?|i)?|degrés?|graus?": "°"}
_UNITS |= {"zoll|pouces?|pulgadas?|pollic[ei]|polegadas?": INCH_MARK}
_HOURS = r"(?:h|uhr|heures?|horas?)"


def date_words(language: str | None) -> frozenset[str]:
    """The language's months, weekdays and words like "today"."""
    return frozenset(f"{_MONTHS[language]} {_DAYS[language]}".split() if language in _MONTHS else ())


def changes_amount_word(written: list[str], said: list[str], language: str | None) -> bool:
    """Whether a word like "einmal" or "demi" was lost, or became another. One that became any other was misheard."""
    amounts = _AMOUNTS.get(language or "", {})
    in_text, in_speech = ({amounts[word] for word in words if word in amounts} for words in (written, said))
    return bool(in_text) and in_text != in_speech and (bool(in_speech) or not said)


def other_spellings(text: str, language: str) -> Iterator[tuple[str, str]]:
    """Words of this text, each with a text that says the same.

    A date without a year is among them: only what was heard tells "5.3." from a section, or "5/3" from a fraction.
    """
    months = _MONTHS[language].split()
    for found in _SHORT_DATE.finditer(text):
        day, month = int(found["day"]), int(found["month"])
        word = found["day"] + found["mark"] + found["month"]
        if is_a_day(month, day) and _may_be_a_date(found, word):
            yield word, f"{day} {months[month - 1]}"
            yield from ((word, f"{day}{mark}{month}") for mark in (".", "/", ", "))
            yield word, f"{day:02}{found['mark']}{month:02}"
    if language == "de":
        yield from (("einmal", "1 x"), ("einmal", "ein mal"))
    else:
        yield from (("1", "une"), ("1", "una"), ("1", "uma"), ("x", "fois"), ("x", "vez"), ("x", "volta"))


def _may_be_a_date(found: re.Match[str], word: str) -> bool:
    """Whether a day and month with no year may be a date, and is not plainly a decimal or a fraction."""
    before = found["before"].strip().lower()
    if found["mark"] == ".":
        return bool(found["dot"]) or before == "am"
    return not is_common_fraction(word) or before in _BEFORE_A_DATE


def in_one_spelling(text: str, language: str) -> str:
    """The text with one spelling for each number, date, time and unit.

    It is in lower case, and its numbers are ungrouped and have a decimal point.
    """
    text = re.sub(_PERCENT, "%", text)  # first, or "pour cent" is a hundred
    text = _with_numbers_in_digits(text, language)
    text = _with_dates_in_words(text, _MONTHS[language].split())
    return _with_units_as_signs(_with_times_in_digits(text))


def _with_numbers_in_digits(text: str, language: str) -> str:
    """Puts numbers that are in words into digits."""
    text = re.sub(r"\b(zwei|drei|vier|fünf|sechs|sieben|acht|neun|zehn|zwölf)mal\b", r"\1 mal", text)
    text = re.sub(r"(?<=\d )(mio|mrd)\b\.?", lambda found: "1000000" if found[1] == "mio" else "1000000000", text)
    # The library writes a decimal comma, and takes Portuguese weekdays for ordinals.
    pieces = re.split(r"(\w+-feira)", text)
    text = "".join(piece if at % 2 else alpha2digit(piece, language, 2) for at, piece in enumerate(pieces))
    text = re.sub(r"(?<=\d)(?:,| (?:punkt|point|punto|ponto) )(?=\d)", ".", text)
    text = re.sub(r"\b(\d{1,3}(?:\.\d+)?|\w+) (10{6}|10{9})\b", _multiplied, text)
    return re.sub(r"(?<=00000) d(?:[ei] |')", " ", text)  # "deux millions d'euros"


def _with_times_in_digits(text: str) -> str:
    """Makes "18:30" of "18 Uhr 30" and "18h30", and "18" of "18:00"."""
    text = re.sub(rf"\b(\d\d?) ?{_HOURS} ?([0-5]\d)\b", r"\1:\2", text)
    text = re.sub(rf"\b(\d\d?)\.([0-5]\d)(?= ?{_HOURS}\b)", r"\1:\2", text)
    text = re.sub(rf"(?<![\d:])0?(\d\d?:[0-5]\d)(?![\d:])(?: ?{_HOURS}\b)?", r"\1", text)
    return re.sub(rf"(?<![\d:.])0?(\d\d?)(?::00(?![\d:])| ?{_HOURS}\b)", r"\1", text)


def _with_units_as_signs(text: str) -> str:
    text = re.sub(rf"(?<=\d) {_PLUS}\b", " +", text)
    text = re.sub(rf"(?<=\d)[ -]?{_TIMES}\b", " x", text)
    for name, short in _UNITS.items():
        text = re.sub(rf"(?<=\d)[ -]?(?:{name})\b", f" {short}", text)
    text = re.sub(r"° ?celsius\b", "°c", text)
    text = re.sub(r"(?<=km) (?:pro|par|por|all') ?(?:stunde|heure|h?ora)\b", "/h", text)
    text = re.sub(
        r"(?<![\d.])(\d+) ?([€$]) (?:con |et |e |und )?(\d\d)\b(?![.:]\d)(?: c[eéê]nt\w*)?", r"\1.\3 \2", text
    )
    return re.sub(r"(?<=\d)\.00(?= ?[€$£])", "", text)


def _multiplied(found: re.Match[str]) -> str:
    """Multiplies out the "2.5 1000000" that the library makes of "2,5 Millionen"."""
    count = "1" if WORDS_FOR_ONE.fullmatch(found[1]) else found[1]
    is_a_count = re.fullmatch(r"\d{1,3}(\.\d+)?", count)
    return f"{Decimal(count) * int(found[2]):.0f}" if is_a_count else found[0]


def _with_dates_in_words(text: str, months: list[str]) -> str:
    """Writes each date as in "5 mars 2024". All these languages write the day before the month."""

    def named(found: re.Match[str]) -> str:
        day, month = (int(part) if part.isdecimal() else 1 for part in (found["day"], found["month"]))
        year = found.groupdict().get("year", "")
        year = f"20{year}" if len(year) == 2 else year
        return f"{day} {months[month - 1]} {year}" if is_a_day(month, day) else found[0]

    text = re.sub(r"\b(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)\b", named, text)
    day_and_month = r"(?<![\d./-])(?P<day>\d\d?)(?P<mark>[./-])(?P<month>\d\d?)(?P=mark)"
    text = re.sub(rf"{day_and_month}(?P<year>\d{{4}}|[0-4]\d)(?![./-]?\d)", named, text)
    text = _GERMAN_ORDINALS.sub(named, text)
    month = "|".join(months)
    text = re.sub(rf"\b(?:ersten?|premier|prim(?:o|ero|eiro)|1er)(?= (?:de )?(?:{month})\b)", "1", text)
    text = re.sub(rf"(?<=\d) de (?=(?:{month})\b)", " ", text)
    return re.sub(rf"\b({month}) del? (?=\d{{4}}\b)", r"\1 ", text)
