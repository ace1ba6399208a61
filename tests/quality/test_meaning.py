"""A change of meaning is flagged, a change of spelling costs nothing, and a language is known by any usual name."""

import random

import pytest
from simulator.scores import kinds, scored

from campaign.arms.resolve import resolve_arm
from campaign.corpora.languages import language_code
from campaign.quality.words.meaning import unchecked_meaning
from campaign.quality.words.tokens import Tokenizer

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
    ("two 500 mg tablets", "2,500 mg tablets"),
    ("2,500 mg", "two 500 mg"),
    ("two 500 mg tablets", "twenty-five hundred mg tablets"),
    ("3 100 ml bottles", "3100 ml bottles"),
    ("ten 20 dollar bills", "1020 dollar bills"),
    ("paid \u20ac3.50 for it", "paid Euros, 3.50 for it"),
    ("two $50 notes", "$250 notes"),
    ("twelve 8 oz cans", "128 oz cans"),
    ("four 12-year-olds", "412-year-olds"),
    ("three 10% cuts", "310% cuts"),
    ("two 500 page books", "2500 page books"),
    ("in 2020 300 people", "in 2,020,300 people"),
    ("250-1250", "2501250"),
    ("250-1250 mg", "2,501,250 mg"),
    ("100-1250", "1,001,250"),
    ("1-2-3", "123 mg"),
    ("250 to 1250", "2501250"),
    ("between 250 and 500", "between 250,500"),
    ("555-0142 or 250-1250 mg", "555-0142 or 2501250 mg"),
    ("take once daily", "take daily"),
    ("once", "twice"),
    ("take it once", "take it"),
    ("twice", "thrice"),
    ("double the dose", "the dose"),
    ("double the dose", "triple the dose"),
    ("half the dose", "the dose"),
    ("a single dose", "a dose"),
    ("semi-annual", "annual"),
    ("both tablets", "tablets"),
    ("a couple of days", "days"),
    ("doubled", "halved"),
    ("every other day", "every day"),
    ("a third of it", "it"),
    ("tenfold", "twofold"),
    ("three times", "times"),
    ("a pair of tablets", "tablets"),
    ("18+", "18"),
    ("18+ only", "18 only"),
    ("18", "18+"),
    ("18 or older", "18"),
    ("18 and over", "18 and under"),
    ("over 18", "18"),
    ("at least 18", "18"),
    ("up to 18", "18"),
    ("~5", "5"),
    ("5+ years", "5 years"),
    ("C++", "C"),
    ("5x", "5"),
    ("≥18", "18"),
    ("±5", "5"),
    ("5 or more", "5 or less"),
    ("$5+", "$5"),
    ("max 5", "min 5"),
    ("5 or fewer", "5"),
    ("18", "over 18"),
    ('27"', "27"),
    ('27"', "27 feet"),
    ("6'", "6 inches"),
    ("6:05 am", "6:05"),
    ("6:05", "6:05 pm"),
    ("5 m in 3 minutes and 2 meters", "5 m in 3 meters and 2 meters"),
    ("251-1337 mg", "2511337 mg"),
    ("1-0-1 tablets", "101 tablets"),
    ("1.25 mg", "1 25 mg"),
    ("two five hundred milligram tablets", "2,500 milligram tablets"),
    ("two 12 packs", "212 packs"),
    ("2024-03-05", "twenty twenty-four oh five oh three"),
    ("5 mg then 5 mg", "5 milligrams then 5 g"),
    ("6'", "6"),
    ("twice", "three times"),
    ("5 mg, 10 milligrams", "10 milligrams, 5 mg"),
    ("two 500 mg", "two thousand five hundred mg"),
    ("18+", "18 or under"),
    ("18+", "under 18"),
    ("5 ft 10", "5 ft 11"),
    ("under 5", "5"),
    ("1,500 mg", "one 500 mg"),
    ("one 500 mg", "1,500 mg"),
    ("one 500 mg", "1500 mg"),
    ("one 50 mg", "150 mg"),
    ("2 x 500 mg", "2500 mg"),
    ("$250-1250", "$2,501,250"),
    ("20-100", "20,100"),
    ("1000-2000", "10002000"),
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
    ("1908", "1900 and 8"),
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
    ('27"', "27-inch"),
    ('a 27" screen', "a 27 inch screen"),
    ("27\u2033", "27 inches"),
    ("27”", "twenty-seven inch"),
    ("27-inch", '27"'),
    ("6'", "6 feet"),
    ("a 6' fence", "a six-foot fence"),
    ("5'10\"", "five foot ten"),
    ('8" x 10"', "8 by 10 inches"),
    ('"Route 66"', "Route 66"),
    ("'Route 66'", "Route 66"),
    ('1/2" pipe', "half-inch pipe"),
    ('3.5"', "three and a half inch"),
    ("5 ft 10 in", "5 feet 10 inches"),
    ("1920x1080", "1920 by 1080"),
    ("27in", "27 inch"),
    ("45°30'", "45 degrees 30 minutes"),
    ("2024-03-05", "twenty twenty-four oh three oh five"),
    ("2024-03-05", "2024 0305"),
    ("2024-03-05", "2024 oh three oh five"),
    ("2024-03-05", "2024-0305"),
    ("2024-11-25", "twenty twenty-four eleven twenty-five"),
    ("2024-03-15", "twenty twenty-four oh three fifteen"),
    ("2024-03-05", "twenty twenty-four zero three zero five"),
    ("03/05/2024", "oh three oh five twenty twenty-four"),
    ("2024-03-05", "two thousand and twenty-four oh three oh five"),
    ("2024-03-05", "2024, 03, 05"),
    ("2024-03-05", "2024.03.05"),
    ("1999-12-31", "nineteen ninety-nine twelve thirty-one"),
    ("2024-10-05", "twenty twenty-four ten oh five"),
    ("2024-03", "March 2024"),
    ("03/2024", "March 2024"),
    ("2024-03-05", "twenty twenty-four dash oh three dash oh five"),
    ("5 mg and then 10 milligrams", "5 milligrams and then 10 mg"),
    ("5 mg or 10 milligrams", "5 milligrams or 10 mg"),
    ("5 mg, 5 milligrams", "5 milligrams, 5 mg"),
    ("5 kg in 2 km and 3 kilometers with 7 kilograms", "5 kilograms in 2 kilometers and 3 km with 7 kg"),
    ("mg means milligrams", "milligrams means mg"),
    ("1-2 or 1 to 2", "1 to 2 or 1-2"),
    ("Tue or Tuesday", "Tuesday or Tue"),
    ("5 mg 10 milligrams 5 mg", "5 milligrams 10 mg 5 milligrams"),
    ("18+", "18 plus"),
    ("18+", "eighteen and over"),
    ("18+", "18 or older"),
    ("5+ years", "5 or more years"),
    ("twice", "two times"),
    ("once", "one time"),
    ("2x", "twice"),
    ("once", "1x"),
    ("two 500 mg", "2 500 mg"),
    ("two 500 mg tablets", "two five hundred milligram tablets"),
    ("two 500 mg", "2, 500mg"),
    ("250-1250", "250 to 1,250"),
    ("call 555-1250", "call 5551250"),
    ("double seven", "77"),
    ("three 12 oz cans", "three twelve ounce cans"),
    ("≥ 18", "greater than or equal to 18"),
    ("~5", "approximately 5"),
    ("5 mg and 5 mg", "5 milligrams and 5 mg"),
    ("10 000 km", "10,000 km"),
    ("2\u202f500 mg", "2,500 mg"),
    ("sugar-free", "sugar free"),
    ("sugar free", "sugar-free"),
    ("the '90s", "the 90s"),
    ("'at 5'", "at 5"),
    ('"go at 5" and "stop at 6"', "go at 5 and stop at 6"),
    ("go at 5", '"go at 5"'),
    ('"a 27" screen"', "a 27 inch screen"),
    ("the 1990's", "the 1990s"),
    ("555-0142 day or night", "5550142 day or night"),
    ("call 555-1234", "call 555 1234"),
    ("1830 hours", "18:30 hours"),
    ("250-1250", "two fifty to twelve fifty"),
    ("a 120 volt plug", "a one twenty volt plug"),
    ("+1 555-0142", "plus one 555-0142"),
    ("5 min", "5 minutes"),
    ("twenty five hundred", "2500"),
    ("2 + 2", "two plus two"),
    ("1-2 to go", "one to two to go"),
    ("one 500 mg", "1 500mg"),
    ("5 mg or 5 milligrams or 5 mg", "5 milligrams or 5 mg or 5 milligrams"),
    ("9:45", "9 45"),
    ("1/2 cup or half a cup", "half a cup or 1/2 cup"),
    ("3 in 10", "three in ten"),
    ("5 ft 3 in the shade", "5 feet 3 in the shade"),
    ("1/2 of the cake", "half of the cake"),
    ("1/2 a cup", "half a cup"),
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
        ("de", "Wir kommen am 5.3. zu euch", "Wir kommen am fünften März zu euch"),
        ("de", "Wir kommen am 5.3. zu euch", "Wir kommen am 5. März zu euch"),
        ("de", "Wir kommen am 5.3. zu euch", "Wir kommen am fünften dritten zu euch"),
        ("de", "Wir kommen am 05.03. zu euch", "Wir kommen am 5.3. zu euch"),
        ("de", "Wir kommen am 5.3.2024 zu euch", "Wir kommen am fünften dritten 2024 zu euch"),
        ("de", "Siehe Kapitel 5.3. Dann weiter", "Siehe Kapitel 5 Punkt 3. Dann weiter"),
        ("fr", "Nous venons le 05/03 chez vous", "Nous venons le 5 mars chez vous"),
        ("es", "Venimos el 5/3 a casa", "Venimos el cinco de marzo a casa"),
        ("de", "Nimm es 2x täglich ein", "Nimm es zweimal täglich ein"),
        ("de", "Der Film ist 18+ hier", "Der Film ist 18 plus hier"),
        ("de", 'Ein 27" Monitor hier', "Ein 27 Zoll Monitor hier"),
        ("de", "Wir haben 5.3. für euch notiert", "Wir haben fünfter dritter für euch notiert"),
        ("de", "Wir kommen am 1.3. zu euch", "Wir kommen am ersten dritten zu euch"),
        ("de", "Wir kommen am 2.1. zu euch", "Wir kommen am zweiten ersten zu euch"),
        ("de", "Wir kommen am 1.2. zu euch", "Wir kommen am ersten Februar zu euch"),
        ("de", "Wir kommen am 5. März zu euch", "Wir kommen am 5.3. zu euch"),
        ("de", "Wir kommen am 5.3.", "Wir kommen am 5. März."),
        ("de", "Wir kommen vom 5.3. bis 7.3. zu euch", "Wir kommen vom 5. März bis 7. März zu euch"),
        ("de", "Nimm 5 mg, dann 5 Milligramm ein", "Nimm 5 Milligramm, dann 5 mg ein"),
        ("fr", "Prenez 1x par jour", "Prenez une fois par jour"),
        ("fr", "Prenez deux fois par jour", "Prenez 2 fois par jour"),
        ("es", "Es para 18+ aquí hoy", "Es para 18 más aquí hoy"),
        ("de", "Er sagte „Route 66“ zu uns", "Er sagte Route 66 zu uns"),
    ],
)
def test_a_change_of_spelling_costs_nothing_in_other_languages(language, text, heard):
    transcript = scored(text, heard, language=language)
    assert (transcript.findings, transcript.normalised.errors) == ([], 0)


@pytest.mark.parametrize(
    ("language", "text", "heard"),
    [
        ("en", "We call it useless here.", "We call it useful here."),
        ("en", "We call it harmless here.", "We call it harm here."),
        ("en", "We call it abnormal here.", "We call it normal here."),
        ("en", "We call it atypical here.", "We call it typical here."),
        ("en", "We call it deactivate here.", "We call it activate here."),
        ("en", "We call it enable here.", "We call it disable here."),
        ("en", "We call it sugar-free here.", "We call it sugar here."),
        ("en", "We call it unless here.", "We call it if here."),
        ("en", "We call it hardly any here.", "We call it any here."),
        ("en", "We call it misread here.", "We call it read here."),
        ("en", "We call it antisocial here.", "We call it social here."),
        ("en", "We call it asymptomatic here.", "We call it symptomatic here."),
        ("en", "We call it unlocked here.", "We call it lock here."),
        ("en", "We call it include here.", "We call it exclude here."),
        ("en", "We call it increase here.", "We call it decrease here."),
        ("de", "Das ist unmöglich für uns", "Das ist möglich für uns"),
        ("de", "Es ist kostenlos hier", "Es ist kosten hier"),
        ("fr", "C'est impossible ici", "C'est possible ici"),
        ("fr", "Il ne mange plus de pain", "Il mange plus de pain"),
        ("fr", "Il ne mange plus de pain", "Il mange de pain"),
        ("fr", "Je ne vois personne ici", "Je vois ici"),
        ("fr", "Je ne vois personne ici", "Je vois une personne ici"),
        ("fr", "Il n'y a plus de pain", "Il y a du pain"),
        ("fr", "Il ne mange plus de pain", "Il ne mange pas de pain"),
        ("fr", "Il ne mange que du pain", "Il mange du pain"),
        ("es", "Es imposible hoy", "Es posible hoy"),
        ("it", "È scontento oggi qui", "È contento oggi qui"),
        ("pt", "Ele vai desligar a luz", "Ele vai ligar a luz"),
        ("fr", "Personne ne vient ce soir ici", "Quelqu'un vient ce soir ici"),
        ("de", "Ein unmöglicher Plan ist das", "Ein möglicher Plan ist das"),
        ("fr", "Il faut désactiver le module", "Il faut activer le module"),
        ("it", "Questo è illegale qui", "Questo è legale qui"),
    ],
)
def test_a_negation_is_flagged_in_any_form_whether_lost_or_added(language, text, heard):
    assert "negation" in kinds(text, heard, language=language)
    assert "negation" in kinds(heard, text, language=language)


@pytest.mark.parametrize(
    ("language", "text", "heard"),
    [
        ("de", "Wir kommen am 5.3. zu euch", "Wir kommen am 3. Mai zu euch"),
        ("de", "Nimm zwei 500 mg Tabletten", "Nimm 2500 mg Tabletten"),
        ("de", "Nimm es einmal täglich ein", "Nimm es täglich ein"),
        ("de", "Nimm es einmal täglich ein", "Nimm es zweimal täglich ein"),
        ("de", "Nimm eine halbe Tablette ein", "Nimm eine Tablette ein"),
        ("de", "Der Film ist 18+ hier", "Der Film ist 18 hier"),
        ("de", "Nimm 250-1250 mg ein", "Nimm 2501250 mg ein"),
        ("fr", "Prenez une double dose", "Prenez une dose"),
        ("de", "Wir kommen am 5.3. zu euch", "Wir kommen am fünften vierten zu euch"),
        ("de", "Es sind 5,3 Liter da", "Es sind 5. März Liter da"),
        ("de", "Wir kommen am 5.3. zu euch", "Wir kommen am 53 zu euch"),
        ("fr", "Prenez une fois par jour", "Prenez par jour"),
        ("fr", "Prenez une fois par jour", "Prenez deux fois par jour"),
        ("es", "Tome dos veces al día", "Tome una vez al día"),
        ("zh", "这个电影是18+的内容", "这个电影是18的内容"),
        ("de", "Es sind < 5 Stück da", "Es sind 5 Stück da"),
        ("fr", "Prenez deux 500 mg comprimés", "Prenez 2500 mg comprimés"),
        ("de", "Wir haben zwei Tabletten 1/2 genommen", "Wir haben zwei Tabletten 1. Februar genommen"),
    ],
)
def test_a_changed_amount_or_date_is_flagged_in_other_languages(language, text, heard):
    assert {"number", "date"} & set(kinds(text, heard, language=language))


@pytest.mark.parametrize(
    ("language", "text", "heard"),
    [
        ("fr", "Je ne sais pas bien", "Je sais pas bien"),
        ("fr", "On n'a pas de pain", "On a pas de pain"),
        ("fr", "Il ne mange pas plus de pain", "Il mange pas plus de pain"),
        ("de", "Es sind < 5 Stück da", "Es sind weniger als 5 Stück da"),
        ("en", "We said ≥18 then.", "We said 18 or more then."),
        ("en", "We said more than 5 then.", "We said over 5 then."),
        ("en", "We said impossible then.", "We said in possible then."),
        ("en", "We said 482 913 then.", "We said 482913 then."),
        ("en", "We said room 214 then.", "We said room 2 14 then."),
        ("en", "We said around then.", "We said round then."),
        ("en", "We said once then.", "We said ones then."),
    ],
)
def test_other_words_with_the_same_meaning_are_not_flagged(language, text, heard):
    assert kinds(text, heard, language=language) == []


def test_the_shipped_corpus_has_all_of_its_meaning_checked():
    assert not any(unchecked_meaning(case, Tokenizer.of(case)) for case in resolve_arm("piper-john", {}).cases)
