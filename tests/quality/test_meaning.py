"""A change of meaning is flagged, a change of spelling costs nothing, and a language is known by any usual name."""

import random

import pytest
from simulator.scores import kinds, scored

from campaign.arms.resolve import resolve_arm
from campaign.corpora.languages import language_code
from campaign.quality.words.meaning import unchecked_meaning
from campaign.quality.words.tokens import Reading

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
    ("[Breathing problems and what to do]", ""),
    ("(shortness of breath)", ""),
    ("1-2 tablets", "one minus two tablets"),
    ("1/2 tablet", "one, two tablet"),
    ("Henry VIII", "Henry VII"),
    ("half a teaspoon", "half a tablespoon"),
    ("daily", "weekly"),
    ("100 Mbps", "100 Gbps"),
    ("5 kWh", "5 kilowatts"),
    ("20 m\u00b2", "20 meters"),
    ("500 BC", "500 AD"),
    ("before 5", "after 5"),
    ("Tue", "Thursday"),
    ("at seven thirty", "at 7.13"),
    ("2024-03-05", "March sixth twenty twenty-four"),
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
    ("2024-03-05", "March five twenty twenty-four"),
    ("2024-03-05", "March 5th of 2024"),
    ("2024-03-05", "two thousand twenty-four, zero three, zero five"),
    ("Tue, Mar 5", "Tuesday, March 5th"),
    ("Mon\u2013Fri, 9\u20135", "Monday through Friday, 9 to 5"),
    ("Jan. or Dec.", "January or December"),
    ("at seven thirty", "at 7.30"),
    ("at one fifteen", "at 1:15"),
    ("Henry VIII", "Henry the Eighth"),
    ("World War Two", "World War II"),
    ("Chapter IV", "chapter 4"),
    ("10 - 3 = 7", "10 minus 3 equals 7"),
    ("30s", "30 seconds"),
    ("12 in. long", "12 inches long"),
    ("20 m\u00b2", "20 square meters"),
    ("100 Mbps", "100 megabits per second"),
    ("10k users", "10,000 users"),
    ("1.5 hours", "an hour and a half"),
    ("$1.50", "a dollar fifty"),
    ("$5/mo", "$5 a month"),
    ("50 USD", "50 US dollars"),
    ("4.5/5", "4.5 out of 5"),
    ("3-0", "3-nil"),
    ("w/o sugar, e.g. tea etc.", "without sugar, for example, tea, et cetera"),
    ("the [Pause] button", "the pause button"),
    ("a symptom (cough)", "a symptom, cough"),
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


@pytest.mark.parametrize(
    "aside",
    [
        *("[nervous chuckle]", "(sighs)", "[awkward pause]", "[door slams]", "[strong French accent]", "[sheepishly]"),
        *("(takes a deep breath)", "(angry)", "*laughs nervously*", "<evil laugh>", "[lacht]", "(seufzt)"),
    ],
)
def test_a_direction_between_sentences_may_go_unspoken(aside):
    transcript = scored(f"{aside} Who is there? {aside} Come in.", "Who is there? Come in.")
    assert (transcript.findings, transcript.normalised.errors, transcript.normalised.length) == ([], 0, 5)


def test_what_only_may_be_a_direction_may_be_spoken():
    assert scored("[door slams] Who is there?", "Door slams. Who is there?").normalised.errors == 0


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("Take one. (twice daily)", "Take one."),
        ("[customer name] will call you.", "will call you."),
        ("[do not drive] Take one tablet.", "Take one tablet."),
        ("(Optional) Add your name.", "Add your name."),
        ("*Warning* The plate is hot.", "The plate is hot."),
        ("You must *never* open it.", "You must open it."),
    ],
)
def test_other_words_in_brackets_must_be_spoken(text, heard):
    assert kinds(text, heard)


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
        ("de", "2", "drei", ["number"]),
        ("de", "2", "eine", ["number"]),
        ("de", "1-2", "zwölf", ["number"]),
        ("de", "1-2", "ein bis zwei", []),
        ("de", "1/2", "eine halbe", []),
        ("de", "18:30", "halb sieben", []),
        ("de", "18:30 Uhr", "18.13 Uhr", ["number"]),
        ("de", "5 mg", "5 Gramm", ["number"]),
        ("de", "50 \u20ac", "50 Prozent", ["number"]),
        ("de", "2 Millionen", "2 Milliarden", ["number"]),
        ("de", "05.03.2024", "3. Mai 2024", ["date"]),
        ("de", "Montag", "Dienstag", ["date"]),
        ("zh", "1-2", "12", ["number"]),
        ("zh", "2024-03-05", "2024年3月5日", []),
        ("zh", "50%", "百分之50", []),
    ],
)
def test_figures_are_checked_in_any_language(language, text, heard, found):
    frame = {"de": "Wir haben {} für die anderen notiert.", "zh": "我们今天早上写了{}在那个本子上。"}[language]
    assert kinds(frame.format(text), frame.format(heard), language=language) == found


@pytest.mark.parametrize(
    ("language", "text", "heard"),
    [
        ("de", "um 18:30 Uhr", "um 18 Uhr 30"),
        ("de", "um 18:00 Uhr", "um 18 Uhr"),
        ("de", "um 08:05 Uhr", "um 8.05 Uhr"),
        ("de", "am 05.03.24", "am 5.3.2024"),
        ("de", "am 2024-03-05", "am fünften März zweitausendvierundzwanzig"),
        ("de", "für 20,00 €", "für zwanzig Euro"),
        ("de", "für 12,50 €", "für 12 Euro 50"),
        ("de", "für 2,5 Mio. €", "für 2,5 Millionen Euro"),
        ("de", "mit 50 km/h", "mit 50 Kilometer pro Stunde"),
        ("fr", "à 18:00", "à 18h"),
        ("fr", "le 01/03/2024", "le premier mars 2024"),
        ("fr", "pour 2 000 000 €", "pour deux millions d'euros"),
        ("fr", "97 %", "quatre-vingt-dix-sept pour cent"),
        ("es", "el 05/03/2024", "el 5 de marzo del 2024"),
        ("es", "a las 6:00", "a las seis"),
        ("it", "con 2 amici", "con due amici"),
        ("pt", "por 200 €", "por duzentos euros"),
    ],
)
def test_a_change_of_spelling_costs_nothing_in_other_languages(language, text, heard):
    transcript = scored(text, heard, language=language)
    assert (transcript.findings, transcript.normalised.errors) == ([], 0)


def test_the_shipped_corpus_has_all_of_its_meaning_checked():
    assert not any(unchecked_meaning(case, Reading.of(case)) for case in resolve_arm("piper-john", {}).cases)
