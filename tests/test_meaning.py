"""A change of meaning is flagged, a change of spelling costs nothing, and a language is known by any usual name."""

import random

import pytest
from test_flags import kinds, scored

from campaign.arms.languages import language_code

CHANGES = [
    ("1-2 tablets", "twelve tablets"),
    ("1-2 tablets", "12 tablets"),
    ("1\u20132 tablets", "1.2 tablets"),
    ("10-15 tablets", "1015 tablets"),
    ("1, 2 tablets", "12 tablets"),
    ("2, 5 tablets", "2.5 tablets"),
    ("1/2", "12"),
    ("1/2 cup", "1-2 cup"),
    ("1/2 cup", "January 2nd cup"),
    ("1/4 cup", "14th cup"),
    ("3/4 cup", "a quarter cup"),
    ("2\u00bd cups", "21/2 cups"),
    ("2 1/2 cups", "2 cups"),
    ("1:2", "12"),
    ("3-1", "1-3"),
    ("10\u00b2", "102"),
    ("$50", "50%"),
    ("$50", "50"),
    ("$50", "fifty cents"),
    ("50%", "50"),
    ("\u00a5800", "800 euros"),
    ("\u20b9800", "$800"),
    ("\u00a30.50", "$0.50"),
    ("$2.5M", "$2.5 billion"),
    ("$5k", "$5"),
    ("$1.05", "$1.50"),
    ("-$5", "$5"),
    ("\u22125", "5"),
    ("(-5)", "5"),
    ("+5", "-5"),
    ("-5\u00b0C", "5 degrees Celsius"),
    ("5\u00b0C", "5 degrees Fahrenheit"),
    (".5 mg", "5 mg"),
    ("0.05 mg", "0.5 mg"),
    ("5 mg", "5 g"),
    ("5 mg", "five micrograms"),
    ("5 milligrams", "5 milliliters"),
    ("8 mm", "8"),
    ("15 km", "15 miles"),
    ("60 km/h", "60 mph"),
    ("5 mg/kg", "5 mg per liter"),
    ("64GB", "64 megabytes"),
    ("5 ms", "5 seconds"),
    ("< 4 units", "more than 4 units"),
    ("2 + 2", "2 times 2"),
    ("2024-03-05", "May 3rd, 2024"),
    ("2024-03-05", "March 5th, 2025"),
    ("2024-03-05", "20240305"),
    ("6:45 AM", "6.45 pm"),
    ("18:30", "6:30 am"),
    ("555-0142", "555-0124"),
    ("<someone@example.com>", ""),
    ("<a@b.io>", ""),
    ("[Enter]", ""),
    ("[see the note]", ""),
]
SPELLINGS = [
    ("[Enter]", "Enter"),
    ("[Enter]", "[Enter]"),
    ("and press [Pause]", "and press pause"),
    ("<someone@example.com>", "someone at example dot com"),
    ("<someone@example.com>", "someone@example.com"),
    ("6:45 AM", "6.45 am"),
    ("6:45 AM", "six forty-five a.m."),
    ("6:05", "six oh five"),
    ("06:45", "6:45"),
    ("18:30", "6.30pm"),
    ("3:30", "half past three"),
    ("2024-03-05", "March 5th, 2024"),
    ("2024-03-05", "the fifth of March, twenty twenty-four"),
    ("2024-03-05", "5 March 2024"),
    ("2024-03-05", "2024 dash 03 dash 05"),
    ("2024-03-05T14:30", "March 5, 2024 at 2:30 pm"),
    ("25.12.2025", "December 25th, 2025"),
    ("12/25/25", "December 25th, 2025"),
    ("5 Mar 2024", "March the fifth, 2024"),
    ("1-2", "one to two"),
    ("1 or 2", "1-2"),
    ("9:30-10:30", "9.30 to 10.30"),
    ("9am-5pm", "9 a.m. to 5 p.m."),
    ("5mg\u201310mg", "5mg to 10 milligrams"),
    ("1,000-2,000", "one to two thousand"),
    ("1.5x", "1.5 times"),
    ("https://example.com/help", "https colon slash slash example dot com slash help"),
    ("1974\u201379", "1974 to 1979"),
    ("1-2 million", "one to two million"),
    ("$5-$10", "five to ten dollars"),
    ("10-15%", "10% to 15%"),
    ("1/2 cup", "half a cup"),
    ("\u00bd", "one half"),
    ("1/3", "one third"),
    ("3/4 cup", "three quarters of a cup"),
    ("2 1/2", "two and a half"),
    ("2\u00bd", "2.5"),
    ("24/7", "24-7"),
    ("555-0142", "5550142"),
    ("1, 2, 3", "one, two, three"),
    ("1,00,000", "a hundred thousand"),
    ("$2.50", "two dollars and fifty cents"),
    ("\u00a312.50", "12 pounds 50"),
    ("$0.05", "5 cents"),
    ("$1", "one dollar"),
    ("$2.5M", "2.5 million dollars"),
    ("USD 50", "$50"),
    ("-$5", "minus five dollars"),
    ("-5", "negative five"),
    ("\u00a5800", "800 yen"),
    ("7%", "seven per cent"),
    ("5 mg", "five milligrams"),
    ("5 milligrams", "5mg"),
    ("8 mm", "8 millimetres"),
    ("2.50 kg", "2.5 kilos"),
    ("60 km/h", "60 kilometres per hour"),
    ("-5\u00b0C", "minus 5 degrees Celsius"),
    ("5'10\"", "5 foot 10 inches"),
    ("> 4", "greater than four"),
    ("No. 5", "number five"),
    ("U.S. R&D", "US R and D"),
]
DIRECTIONS = [
    *("[laughs]", "[Laughter]", "[sighs softly]", "[clears throat]", "[long pause]", "[pause 2s]", "[excited]", "[S1]"),
    *("(chuckles)", "<giggle>", "<|happy|>", "[uv_break]", '<break time="1s"/>', "<amazon:breath/>", "</prosody>"),
]


def within(words):
    return f"We said {words} before the others came."


@pytest.mark.parametrize(("text", "heard"), CHANGES)
def test_a_change_of_meaning_is_flagged_and_counted(text, heard):
    transcript = scored(within(text), within(heard))
    assert {finding.kind for finding in transcript.findings} & {"number", "date", "missing_speech"}
    assert transcript.normalised.errors > 0


@pytest.mark.parametrize(("text", "heard"), [*SPELLINGS, *((direction, "") for direction in DIRECTIONS)])
def test_a_change_of_spelling_costs_nothing(text, heard):
    transcript = scored(within(text), within(heard))
    assert (transcript.findings, transcript.normalised.errors) == ([], 0)


def test_ssml_is_read_as_a_server_would_say_it():
    text = '<speak>Tom &amp; I use the <sub alias="web">WWW</sub> <emphasis>daily</emphasis>.</speak>'
    assert scored(text, "Tom and I use the web daily. [door closes]").normalised.errors == 0


@pytest.mark.parametrize("language", ["en", "de", "zh", None])
def test_normalising_never_adds_an_error(language):
    lot = random.Random(11)
    pairs = [*CHANGES, *SPELLINGS, ("can't", "cat"), ("we're", "were"), ("well-known", "wellknown"), ("um", "")]
    for _ in range(150):
        chosen = lot.sample(pairs, lot.randint(1, 5))
        text = "So " + " ".join(written for written, _ in chosen)
        transcript = scored(text, "so " + " ".join(map(lot.choice, chosen)), language=language)
        assert transcript.normalised.errors <= transcript.plain.errors, text
        assert transcript.plain.errors or not transcript.findings, text


@pytest.mark.parametrize(
    "label", ["de", "German", "deu", "ger", "de-DE", "de_DE", "de_DE.UTF-8", "Deutsch", "DE at", "\uff44\uff45"]
)
def test_any_usual_name_is_the_language(label):
    assert kinds("Bitte das Tor nicht öffnen.", "Bitte das Tor öffnen.", language=label) == ["negation"]


@pytest.mark.parametrize(
    ("label", "code"),
    [("Mandarin", "zh"), ("Cantonese", "yue"), ("British English", "en"), ("Germna", None), ("auto", None)],
)
def test_other_names(label, code):
    assert language_code(label) == code


@pytest.mark.parametrize(
    ("language", "text", "heard", "found"),
    [
        ("de", "1-2", "12", ["number"]),
        ("de", "1-2", "1 bis 2", []),
        ("de", "1/2", "1-2", ["number"]),
        ("de", "1,5", "15", ["number"]),
        ("de", "1.250", "1250", []),
        ("de", "1,250", "1250", ["number"]),
        ("de", "1,250 Liter", "1,250 Lieder", []),
        ("de", "50 %", "50", ["number"]),
        ("de", "-5", "5", ["number"]),
        ("de", "-5", "minus 5", []),
        ("de", "50 \u20ac", "50 %", ["number"]),
        ("de", "50 \u20ac", "50 Euro", []),
        ("de", "5 mg", "5 g", ["number"]),
        ("de", "5 mg", "5 Milligramm", []),
        ("de", "2024-03-05", "5. März 2024", []),
        ("de", "2024-03-05", "6. März 2024", ["number"]),
        ("de", "6:45", "6.45", []),
        ("zh", "1-2", "12", ["number"]),
        ("zh", "2024-03-05", "2024年3月5日", []),
        ("zh", "50%", "百分之50", []),
    ],
)
def test_figures_are_checked_in_any_language(language, text, heard, found):
    frame = {"de": "Wir haben {} für die anderen notiert.", "zh": "我们今天早上写了{}在那个本子上。"}[language]
    assert kinds(frame.format(text), frame.format(heard), language=language) == found
