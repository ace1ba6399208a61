"""English as words that do not depend on spelling: Whisper's normaliser, kept from what carries meaning.

Left alone it drops signs, most symbols and "mm", and runs neighbouring numbers together.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache

from whisper_normalizer.english import EnglishTextNormalizer  # type: ignore[import-untyped]

from campaign.quality.words.notation import DIGITS, MONTHS, NOTATION, ROMAN, WEEKDAYS, is_notation, readings
from campaign.quality.words.units import CURRENCY_SIGNS, FOOT_MARK, INCH_MARK, unit_names, unit_spellings

Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]

_NUMBER = r"\d+(?:\.\d+)?"
_SIGN = f"[{''.join(CURRENCY_SIGNS)}]"
_CODES = {"usd": "$", "gbp": "£", "eur": "€", "jpy": "¥", "inr": "₹"}
_MULTIPLES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
_MULTIPLE = "(?:thousand|million|billion|trillion)"
_MONEY = "(?:dollar|pound|euro)"
_MONTH = f"(?:{'|'.join(MONTHS)})"
_SHORT_MONTHS = {month[:3]: month for month in MONTHS} | {"sept": "september"}
_SHORT_MONTH = f"(?:{'|'.join(_SHORT_MONTHS)})"
_DAY = r"(?P<day>[12]\d|3[01]|[1-9])(?:st|nd|rd|th)?"
_SYMBOLS = {"%": "percent", "¢": "cents", "°": "degrees", "&": "and", "@": "at", "=": "equals", "+": "plus"}
_OPERATORS = {"<": "less than", ">": "more than", "\u2264": "at most", "\u2265": "at least", "±": "plus or minus"}
_OPERATORS |= {"\u00d7": "times", "÷": "divided by", "#": "number", "~": "about"}
_POWERS = {"2": " squared ", "3": " cubed "}
_SHORT_DAYS = {day[:size]: day for day in WEEKDAYS for size in (3, 4, 5) if size == 3 or day[0] == "t"}
_SHORT_DAY_OR_MONTH = f"(?:{'|'.join(_SHORT_DAYS | _SHORT_MONTHS)})"
_SYNONYMS = {  # a word, and other ways to say it
    **{short: [name] for short, name in (_SHORT_DAYS | _SHORT_MONTHS).items()},
    "minus": ["negative"],
    "plus": ["positive", "or more", "or over", "and over", "or above", "and above", "or older", "and older", "and up"],
    "once": ["one time", "1x"],
    "twice": ["2 times", "2x"],
    "thrice": ["3 times", "3x"],
    "about": ["approximately", "around", "roughly"],
    "more": ["greater"],
    "less": ["fewer"],
    "x": ["times", "by"],
    "0": ["nil"],
    "12": ["a dozen"],
    "to": ["through"],
    "per": ["a", "an"],
    "ok": ["okay"],
    "v": ["version"],
    "vs": ["versus"],
    "etc": ["et cetera"],
    "approx": ["approximately"],
    "pp": ["pages"],
    "max": ["maximum"],
}
_HOUR = f"(?:{'|'.join(DIGITS)}|ten|eleven|twelve)"
_TEENS = "ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
NUMBER_WORD = f"(?:{'|'.join(DIGITS)}|{_TEENS}|{_TENS}|zero|oh|hundred|thousand)"
_BEFORE_A_TIME = "(?:at|by|until|till|from|before|after|around)"
_MINUTES = f"(?:ten|fifteen|(?:twenty|thirty|forty|fifty)(?:[ -](?:{'|'.join(DIGITS)}))?)"
_UNITS_IN_WORDS = {"mph": "miles per hour", "kph": "km per hour", "kwh": "kilowatt hours", "sq": "square"}
_UNITS_IN_WORDS |= {f"{size[0]}bps": f"{size}bits per second" for size in ("kilo", "mega", "giga")}
# Where letter case tells a number from a word. The text is as written.
_BY_LETTER_CASE: list[Rewrite] = [
    (r"(?<=\d)M\b", " million"),
    (
        rf"\b(?!The |An )([A-Z][a-z]+ )({'|'.join(ROMAN).upper()})\b",
        lambda found: f"{found[1]}{ROMAN[found[2].lower()]}",
    ),
]


def _amount(found: re.Match[str]) -> str:
    """An amount of money as it is said: "$5m" is "5 million dollars"."""
    multiple = (found["multiple"] or "").strip()
    return f" {found['number']} {_MULTIPLES.get(multiple, multiple)} {CURRENCY_SIGNS[found['sign']]} "


def _range_of_units(found: re.Match[str]) -> str:
    """Reads the hyphen in "5mg-10mg" or "9am-5pm" as "to"."""
    unit = found[1].strip()
    return f" {unit} to " if unit_names(unit) or unit in ("am", "pm") else found[0]


def _clock_time(found: re.Match[str]) -> str:
    """Makes "at 7:30" of "at seven thirty", which the normaliser would make 730."""
    up_to_hour, minutes = " ".join(_normalised(found[1])), _normalised(found[2])[0]
    return f"{up_to_hour}:{minutes}".replace("one:", "1:")


def _minutes_of_arc(found: re.Match[str]) -> str:
    return f"{found[1]} minutes {found[2]} seconds " if found[2] else f"{found[1]} minutes "


# From written signs to the words for them, in this order. The text is in lower case.
_INTO_WORDS: list[Rewrite] = [
    (r"\b(can)(not)\b", r"\1 \2"),
    (r"\bno\. ?(?=\d)", "number "),
    (r"\bo'(?!clock)(?=[a-z])", "o"),  # or "O'Brien" would hold a zero
    (r"\bper cent\b", "percent"),
    (r"\be\.g\b\.?", "for example"),
    (r"\bi\.e\b\.?", "that is"),
    (r"\bw/(?:(o)\b|(?= ))", lambda found: "without" if found[1] else "with"),
    (r"\bu\.?s\.? (?=dollar)", ""),
    (rf"\b({_SHORT_DAY_OR_MONTH}|{_MONTH}|[a-z]+day)\.?-(?={_SHORT_DAY_OR_MONTH})", r"\1 to "),
    (rf"\b({_BEFORE_A_TIME} {_HOUR})[ -]({_MINUTES})\b(?![ -](?:thousand|[mb]illion))", _clock_time),
    (rf"\b({_MONTH} (?:twenty[ -]|thirty[ -])?{_HOUR}) (?=nineteen|twenty|two thousand)", r"\1, "),
    (r"(?<=\d)(?: ?- ?(?=[\d.]+ ?(?:=|equals))| - (?=[\d.]+(?:\?| is\b)))", " minus "),
    (r"(?<=\d) dot (?=\d)", "."),
    (r"(?<=\d) \* (?=\d)", " times "),
    (r"(?<=\d) s\b(?![.']\w)", " sec"),
    (r"(?<=\d) in\.(?= [a-z])", " inches"),
    (r"(?<=\d) ?([ck]?m|ft)2\b", r" square \1"),
    (r"(?<=\d) ?\u2030", " per mille"),
    (r"(?<=:\d\d) ?- ?(?=\d\d?:\d\d)|(?<=\d)-(?=-\d)", " to "),
    (r"(?<=\d)( ?[a-z]{1,3}) ?- ?(?=[\d.:]+ ?[a-z]{1,3}\b)", _range_of_units),
    (r"(?<=\d) ?([ap])\.? ?m\b", r" \1m"),
    (r"\b([ap])\.m\b", r"\1m"),
    (r"(?<![\d.])(\d\d?)\.([0-5]\d)(?= [ap]m\b)", r"\1:\2"),
    (r"(?<=\d):00(?= [ap]m\b)| o'clock\b", ""),
    (r"(?<=-\d\d)t(?=\d\d:)", " at "),
    (rf"(° ?\d\d?){FOOT_MARK}(?: ?({_NUMBER}){INCH_MARK})?", _minutes_of_arc),
    (FOOT_MARK, " feet "),
    (INCH_MARK, " inches "),
    (r"(?<=\d)in\b", " inches"),
    (r"\b(?:greater|more) than or equal to\b", "at least"),
    (r"\bless than or equal to\b", "at most"),
    (r"(?<=[a-z])-free\b", "free"),  # a negation, as "-less" is
    (rf"\b({'|'.join(DIGITS)}|{_TEENS}) (?=(?:{'|'.join(DIGITS)})[ -]hundred)", r"\1, "),  # "two five hundred"
    (r"(?<![\d./-])(\d+) ([1-9]/\d\d?)(?![\d/])", r"\1-\2"),
    (r"(?<![\d./-])(\d+) and a half\b", r"\1.5"),
    (rf"\b({'|'.join(_CODES)}) ?(?=\d)", lambda found: _CODES[found[1]]),
    (r"\bus(?=\$)", ""),
    (rf"({_SIGN})-(?=\d)", r" -\1"),
    (rf"(?<=\d)(?:[%°]-|-{_SIGN}| - {_SIGN}?)(?=\d)", "-"),
    (rf"(?<![\w%°])-(?={_SIGN}?\d)", " minus "),
    (rf"(?<=\d)-(?={_NUMBER} {_MULTIPLE})", " to "),
    (rf"(?P<sign>{_SIGN}) ?(?P<number>{_NUMBER}(?:-{_NUMBER})?)(?P<multiple> {_MULTIPLE}|(?:k|[mb]n?)\b)?", _amount),
    (_SIGN, lambda found: f" {CURRENCY_SIGNS[found[0]]} "),
    (r"<([^<>\s][^<>]*(?<!\s))>", r" \1 "),
    (rf"([{''.join(_OPERATORS)}])(?= ?(?:minus )?\d)", lambda found: f" {_OPERATORS[found[1]]} "),
    (r"(?<=\d)\^([23](?!\d))?", lambda found: _POWERS.get(found[1], " to the power of ")),
    (r"° ?c\b", " celsius"),
    (r"° ?f\b", " fahrenheit"),
    (f"[{''.join(_SYMBOLS)}]", lambda found: f" {_SYMBOLS[found[0]]} "),
    (r"(?<=[a-z\s])/(?=(?:h|hr|hour|min|sec|s|day|week|wk|month|mo|year|yr|kg|ml|l)\b)", " per "),
    (r"\bper s\b", "per sec"),
    (rf"(?<![a-z])({'|'.join(_UNITS_IN_WORDS)})\b", lambda found: f" {_UNITS_IN_WORDS[found[1]]}"),
    (r"[()\[\]<>]", " "),
]
# Words that Whisper's normaliser never sees, and the places where it must not join two numbers.
_KEPT = re.compile(
    rf"({NOTATION}|(?<![\d.])0\d{{2,}}(?!\.?\d)|\b(?:minus|plus|negative|positive|percent|cents?|{_MONEY}s?)\b"
    r"|(?<![a-z])mm\b)"
    r"|(?<!thousand)(?<!illion)[,;:.!?]\s"
    r"|(?<!ty[ -]one)(?<=\bone)[ -](?=(?:third|[a-z]+th)\b)|(?<=\b1) (?=(?:third|[a-z]+th)\b)"
)
# From several ways of saying a thing to one. Numbers are in digits by then.
_INTO_ONE_FORM: list[Rewrite] = [
    (r"\bone(?=s?\b)", "1"),
    (r"(?<!\S)\.(?=\d)", "0."),
    (r"(?:(?<=dash )|(?<=slash ))0(?=\d\b)|\b0(?=\d (?:dash|slash))", ""),
    (r"(?<=\d) (?:feet|foot|ft) (\d|1[01])(?: inch(?:es)?| in)?(?!\S)", r" feet \1 inches"),
    (r"\ba (?=1\d\d\b|100+\b)", ""),
    (r"(?<!\S)(\d\d)00 and ([1-9]\d?)(?!\d)", lambda m: f"{m[1]}{m[2]:0>2}"),  # "nineteen hundred and eight"
    (rf"\ba ({_MONEY}) (\d\d)(?!\S)", r"1.\2 \1s"),
    (r"\ban? (\w+) and a half\b", lambda m: f"1.5 {m[1]}" if unit_names(m[1]) else m[0]),
    (r"(?<=[a-z]) (?:dot|(?:colon )?(?:slash )*slash|underscore)(?= \w)", ""),  # the marks in an address, read aloud
    (r"\bdegrees? (?=celsius|centigrade|fahrenheit|[cf]\b)", ""),
    (rf"(?<=\d )({_MONEY}|cent)\b", r"\1s"),
    (rf"(?<!\S)(\d+) ({_MONEY}s) (?:and )?(\d\d?) (?:cents|pence|p)\b", lambda m: f"{m[1]}.{m[3]:0>2} {m[2]}"),
    (rf"(?<!\S)(\d+) ({_MONEY}s) (\d\d)(?!\S)", r"\1.\3 \2"),
    (r"(?<!\S)0\.0?(\d\d?)(?<=\.\d\d) pounds", r"\1 pence"),
    (r"(?<!\S)0\.0?(\d\d?)(?<=\.\d\d) (?:dollars|euros)", r"\1 cents"),
    (r"(?<!\S)(\d+\.\d*[1-9])0+ (\w+)", lambda m: f"{m[1]} {m[2]}" if unit_names(m[2]) else m[0]),
    (
        r"(?<=\d) (\w+)(?= (?:to|and|or|x|by) [\d.]+ (\w+))",
        lambda m: "" if unit_names(m[1]) & unit_names(m[2]) else m[0],
    ),
    (rf"\b{_SHORT_MONTH}(?= \d)|(?:(?<=\d )|(?<=\d\w\w )|(?<= of )){_SHORT_MONTH}\b", lambda m: _SHORT_MONTHS[m[0]]),
    (rf"\b(?P<month>{_MONTH}) (?:the )?{_DAY}(?!\S)", r"\g<month> \g<day>"),
    (rf"(?<!\S)(?:the )?{_DAY} (?:of )?(?P<month>{_MONTH})\b(?! \d\d?(?!\S))", r"\g<month> \g<day>"),
    (rf"\b({_MONTH}(?: \d\d?)?) of (?=\d{{4}}\b)", r"\1 "),
    (r"(?<!\S)1(?=s?(?!\S))", "one"),
]
_FIGURES = rf"\d+(?:[,.]\d+)*(?: {_MULTIPLE}|(?:k|[mb]n?)\b)?"
_WRITTEN_FIRST = re.compile(rf"(?:\b(?:{'|'.join(_CODES)})|₹) ?{_FIGURES}", re.IGNORECASE)
_SAID_FIRST = re.compile(
    rf"\b(?P<currency>(?:u\.?s\.? )?{_MONEY}s?|yen|rupees?) "
    rf"(?P<amount>{_FIGURES}|{NUMBER_WORD}(?:[ -]{NUMBER_WORD})*\b)",
    re.IGNORECASE,
)
_VARIABLE = r"\$\d(?![.,]?\w)"
_CODE = re.compile(
    rf"(?<!\w)`[^`]+`|(?:\becho|\{{ ?print|\b(?:variable|argument|parameter|placeholder)s?)"
    rf'(?:,? (?:and )?"?{_VARIABLE}"?)+'
    rf"|{_VARIABLE} (?:is|holds|for) the \w+ (?:argument|parameter)\b"
)
_whisper = cache(EnglishTextNormalizer)


def english_words(text: str) -> list[str]:
    """The words of a text, each in one spelling. It has plain hyphens and apostrophes, and no commas in numbers."""
    text = _rewritten(text, _BY_LETTER_CASE).lower()
    text = _rewritten(text, _INTO_WORDS)
    words: list[str] = []
    for at, piece in enumerate(_KEPT.split(text)):
        is_kept = at % 2
        if piece:
            words += [piece] if is_kept else _normalised(piece)
    return _rewritten(" ".join(words), _INTO_ONE_FORM).split()


def variables_in(text: str) -> set[str]:
    """Each sign and digit, like `$1`, that is no money, as it stands only in code."""
    return set(re.findall(_VARIABLE, text)) - set(re.findall(_VARIABLE, _CODE.sub(" ", text)))


def with_currency_last(heard: str, text: str) -> str:
    """Turns "US dollars 45" round where the text has `USD 45`, and "dollar one" where it has such a variable."""
    allowed = [english_words(each.replace(",", "")) for each in (*_WRITTEN_FIRST.findall(text), *variables_in(text))]

    def turned(found: re.Match[str]) -> str:
        amount = f"{found['amount'].replace(',', '')} {found['currency'].removesuffix('s')}"
        usual = next((each for each in (amount, f"{amount}s") if english_words(each) in allowed), None)
        return f"{usual}," if usual else found[0]  # the comma keeps the next amount from being taken for its cents

    return _SAID_FIRST.sub(turned, heard) if allowed else heard


def _rewritten(text: str, rewrites: list[Rewrite]) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text


def _normalised(piece: str) -> list[str]:
    """A piece of text through Whisper's normaliser."""
    try:
        words = _whisper()(piece).split()
    except (ValueError, AssertionError, ArithmeticError):  # its number parser, on a number that is none
        words = re.findall(r"\w+", piece)
    return [word.rstrip(".") for word in words if any(map(str.isalnum, word))]


def _number_spellings(word: str) -> list[str]:
    """Other ways to say a number, like `10k` for 10000."""
    if re.fullmatch(r"[1-9]\d{0,2}000", word):
        return [f"{word[:-3]}k"]
    if re.fullmatch(r"\d+s", word):
        return [f"{word[:-1]} seconds"]
    if re.fullmatch(r"[2-9]|1\d", word):  # as after a monarch's name
        ending = {"2": "nd", "3": "rd"}.get(word, "th")
        return [f"the {word}{ending}"]
    return []


@lru_cache(maxsize=4096)
def other_spellings(word: str) -> list[list[str]]:
    """The runs of words that say the same as this one, longest first."""
    if is_notation(word):
        texts = list(readings(word))
    else:
        texts = [*unit_spellings(word), *_SYNONYMS.get(word, ()), *_number_spellings(word)]
        texts += [f"{word.removesuffix('free')} free"] if re.fullmatch(r"\w+free", word) else []
    return sorted(filter(None, map(english_words, texts)), key=len, reverse=True)
