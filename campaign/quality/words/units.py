"""Units and currencies: their English names, and the short forms that stand for them."""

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
_SIGNS = CURRENCY_SIGNS | {"%": "percent", "°": "degrees", "¢": "cents"}


def _names_by_spelling() -> dict[str, frozenset[str]]:
    names = {sign: frozenset([name]) for sign, name in _SIGNS.items()}
    for name, short_forms in _SHORT_FORMS.items():
        for spelling in (name, name.removesuffix("s"), *short_forms.split()):
            names[spelling] = names.get(spelling, frozenset()) | {name}
    return names | {"$": frozenset(["dollars", "pesos"])}


_NAMES = _names_by_spelling()


def unit_names(word: str) -> frozenset[str]:
    """What this word may stand for after a number. Empty if it is no unit."""
    return _NAMES.get(word, frozenset())


def unit_spellings(word: str) -> list[str]:
    """The other ways to write or say this unit: "mg" is "milligrams", "milligram" or "m g"."""
    names = unit_names(word)
    spellings = [other for other, its in _NAMES.items() if names & its and other.isalpha() and other != word]
    return [*spellings, " ".join(word)] if names and 1 < len(word) <= 4 else spellings
