"""Units and currencies: their English names, and the short forms that stand for them."""

from campaign.quality.words.differences import word_set

# Each name is the plural that follows a number. A short form may stand for several.
_SHORT_FORMS = {
    "dollars": "usd bucks",
    "euros": "eur",
    "pounds": "gbp lb lbs quid",
    "yen": "jpy",
    "rupees": "inr rs",
    "yuan": "cny rmb",
    "francs": "chf",
    "rubles": "roubles",
    "pesos": "",
    "lira": "",
    "cents": "c",
    "pence": "p",
    "percent": "",
    "degrees": "deg",
    "celsius": "c centigrade",
    "fahrenheit": "f",
    "kelvin": "k",
    "micrograms": "mcg ug \u03bcg",
    "milligrams": "mg",
    "grams": "g",
    "kilograms": "kg kgs kilo kilos",
    "ounces": "oz",
    "tons": "tonne tonnes",
    "milliliters": "ml",
    "liters": "l",
    "gallons": "gal",
    "pints": "",
    "teaspoons": "tsp",
    "tablespoons": "tbsp",
    "cups": "",
    "calories": "cal kcal",
    "nanometers": "nm",
    "millimeters": "mm",
    "centimeters": "cm",
    "meters": "m",
    "kilometers": "km k",
    "inches": "inch",
    "feet": "ft foot",
    "yards": "yd yds",
    "miles": "mi",
    "square": "",
    "acres": "",
    "hectares": "",
    "milliseconds": "ms",
    "seconds": "sec secs",
    "minutes": "min mins m",
    "hours": "h hr hrs",
    "days": "",
    "weeks": "wk wks",
    "months": "mo",
    "years": "yr yrs",
    "bits": "",
    "bytes": "",
    "kilobytes": "kb",
    "megabytes": "mb",
    "gigabytes": "gb gigs",
    "terabytes": "tb",
    "kilobits": "kb",
    "megabits": "mb",
    "gigabits": "gb",
    "hertz": "hz",
    "kilohertz": "khz",
    "megahertz": "mhz",
    "gigahertz": "ghz",
    "decibels": "db",
    "watts": "w",
    "kilowatts": "kw",
    "megawatts": "mw",
    "milliwatts": "mw",
    "volts": "v",
    "amps": "amperes",
}
CURRENCY_SIGNS = {"$": "dollars", "£": "pounds", "€": "euros", "¥": "yen", "₹": "rupees", "₽": "rubles", "₩": "won"}
FOOT_MARK, INCH_MARK = "\u2032", "\u2033"
UNIT_SIGNS = CURRENCY_SIGNS | {"%": "percent", "°": "degrees", "¢": "cents", INCH_MARK: "inches"}
COMPARISON_SIGNS = frozenset("+<>±\u2264\u2265")
_MONEY = frozenset([*CURRENCY_SIGNS.values(), "yuan", "francs", "pesos", "lira"])
# Things that are often counted, and are no units.
_COUNTED = word_set("tablet capsule pill dose drop unit iu time people person page word item piece pack point step")


def _names_by_spelling() -> dict[str, frozenset[str]]:
    names = {sign: frozenset([name]) for sign, name in UNIT_SIGNS.items()}
    for name, short_forms in _SHORT_FORMS.items():
        for spelling in (name, name.removesuffix("s"), *short_forms.split()):
            names[spelling] = names.get(spelling, frozenset()) | {name}
    return names | {"$": frozenset(["dollars", "pesos"])}


_NAMES = _names_by_spelling()


def unit_names(word: str) -> frozenset[str]:
    """What this word may stand for after a number. Empty if it is no unit."""
    return _NAMES.get(word, frozenset())


def is_counted(word: str) -> bool:
    """Whether a number before this word is a quantity, as opposed to a code or a telephone number."""
    return bool(unit_names(word)) or word.removesuffix("s") in _COUNTED


def is_money(word: str) -> bool:
    return bool(unit_names(word) & _MONEY)


def unit_spellings(word: str) -> list[str]:
    """The other ways to write or say this unit: "mg" is "milligrams", "milligram" or "m g"."""
    names = unit_names(word)
    spellings = [other for other, its in _NAMES.items() if names & its and other.isalpha() and other != word]
    may_be_spelt_out = names and 1 < len(word) <= 4
    return [*spellings, " ".join(word)] if may_be_spelt_out else spellings
