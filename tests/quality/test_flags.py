"""From a text and what was heard of it, to error counts, a diff and flags."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulator.paths import REPOSITORY
from simulator.scores import kinds, scored

STORY = "The ferry left the harbour at dawn. Stop. The island appeared ahead of them, green and steep."


@pytest.mark.parametrize(
    ("text", "heard", "kind"),
    [
        ("Do not open the gate.", "Do open the gate.", "negation"),
        ("You can\u2019t return it now.", "You can return it now.", "negation"),
        ("We might walk there.", "We might not walk there.", "negation"),
        ("The old bridge was unsafe then.", "The old bridge was safe then.", "negation"),
        ("Take it (never at night) with food.", "Take it at night with food.", "negation"),
        ("The paint is non-toxic now.", "The paint is toxic now.", "negation"),
        ("It is unfit for use.", "It is fit for use.", "negation"),
        ("Take 1 to 5 tablets.", "Take 15 tablets.", "number"),
        ("We are shut on Mondays.", "We are shut on Fridays.", "date"),
        ("It is due on Jan 5 here.", "It is due on Feb 5 here.", "date"),
        ("It is hot. It is dry. It is late now.", "It is hot. It is late now.", "missing_speech"),
        ("It rose to 13 percent.", "It rose to thirty percent.", "number"),
        ("Mix 2.5 cups of flour.", "Mix 25 cups of flour.", "number"),
        ("Mix 1.5 cups of flour.", "Mix 5 cups of flour.", "number"),
        ("Take one tablet with food.", "Take tablet with food.", "number"),
        ("Upgrade from 2.9.1 first.", "Upgrade from 2.9 first.", "number"),
        ("It is -5 outside.", "It is five outside.", "number"),
        ("Please pay $45 this month.", "Please pay £45 this month.", "number"),
        ("Come on March 14.", "Come on March 40.", "date"),
        ("Come on March 14.", "Come on May 14.", "date"),
        ("We leave at 6:05 p.m. sharp.", "We leave at 6.05am sharp.", "date"),
        ("It takes two weeks by sea.", "It takes two days by sea.", "date"),
        ("We fly there next week.", "We fly there last week.", "date"),
        (STORY, STORY.partition(". ")[2], "missing_speech"),
        (STORY, STORY.replace("Stop. ", ""), "missing_speech"),
        (STORY, "", "missing_speech"),
        (STORY, STORY.removesuffix(" and steep."), "missing_ending"),
        ("A small bowl of gnocchi for lunch.", "A small bowl of knock-eye.", "missing_ending"),
        ("Bring something to eat.", "Bring something to", "missing_ending"),
        (STORY, STORY.replace("of them", "of of them"), "repeat"),
        (STORY, STORY.replace("island", "island island"), "repeat"),
        (STORY, f"{STORY} {STORY}", "repeat"),
        (STORY, STORY + " green and steep." * 30, "repeat"),
        (STORY, f"{STORY} Thank you for watching.", "extra_speech"),
        ("Bring a torch and a warm coat.", "Hold up, Miss Lily is busy.", "other_words"),
    ],
)
def test_a_change_of_meaning_is_flagged(text, heard, kind):
    assert kinds(text, heard) == [kind]


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("You can't go, and I cannot stay.", "You cannot go and I can not stay"),
        ("There is no charge.", "There is know charge."),
        ("It costs $45 for 1,482 boxes.", "It costs forty-five dollars for 1482 boxes."),
        ("We leave at 6:05 p.m. sharp.", "We leave at 6.05pm sharp."),
        ("We meet at 9:45 sharp.", "We meet at 945 sharp."),
        ("It is -5 outside.", "It is minus five outside."),
        ("Add 0.75 cups at 6:00 today.", "Add .75 cups at 6 today."),
        ("It is due on Jan. 5 at 5 o'clock.", "It is due on January 5th at 5:00."),
        ("Take 1 to 5 tablets.", "Take 1-5 tablets."),
        ("Set it to 2 now.", "Set it to too now."),
        ("The colour of the theatre.", "The color of the theater."),
        ("Siobhan and Joaquin fly to Reykjavik soon.", "Shivon and Wakeen fly to Rekia Vic soon."),
        ("[laughs] That was close. <break/>", "That was close."),
        ("It was very very cold.", "It was very, very cold."),
    ],
)
def test_another_spelling_or_a_misheard_name_is_not(text, heard):
    assert kinds(text, heard) == []


@pytest.mark.parametrize(
    "given_as", [["left", "warm coat"], "left, warm coat", "Left;WARM COAT", "['left', 'warm coat']"]
)
def test_critical_words_are_a_list_or_a_cell(given_as):
    text = "Turn left with a warm coat on."
    assert kinds(text, text, critical_words=given_as) == []
    transcript = scored(text, "Turn lift with a worn coat on.", critical_words=given_as)
    assert [finding.message.lower() for finding in transcript.findings] == [
        '"left" was not heard',
        '"warm coat" was not heard',
    ]


def test_a_critical_word_may_be_respelt_but_must_be_heard_each_time():
    assert kinds("Fly to Marseille at once.", "Fly to Mar Sale at once.", critical_words=["Marseille"]) == []
    assert kinds("Go left, then left again.", "Go left, then right again.", critical_words=["left"]) == [
        "critical_word"
    ]


@pytest.mark.parametrize(
    ("text", "word", "wrong"),
    [
        ("Please pay fifteen dollars now.", "fifteen", "Please pay $50 now."),
        ("Please pay $15 now.", "15", "Please pay $50 now."),
        ("Take the tablets with food.", "tablet", "Take the tables with food."),
        ("The tank was locked all day.", "locked", "The tank was leaked all day."),
        ("Please ask for Martin today.", "Martin", "Please ask for Morton today."),
        ("Please ask for Alberto today.", "Alberto", "Please ask for Alberta today."),
        ("Please ask for Christine today.", "Christine", "Please ask for Christina today."),
        ("Vitamin A is good for you.", "Vitamin A", "Vitamin E is good for you."),
    ],
)
def test_a_critical_word_is_flagged_only_when_it_is_lost(text, word, wrong):
    assert kinds(text, text, critical_words=[word]) == []
    assert "critical_word" in kinds(text, wrong, critical_words=[word])


def test_the_plain_rate_counts_spellings_that_the_normalised_one_forgives():
    transcript = scored("Dr. Grey can't pay $5.", "Doctor Gray can't pay five dollars")
    assert (transcript.plain.errors, transcript.plain.length) == (4, 5)
    assert (transcript.normalised.errors, transcript.unit) == (0, "word")


def test_the_diff_and_the_message_name_the_words():
    transcript = scored("Do not open the gate.", "Do open the great.")
    assert [(part.op, part.expected, part.heard) for part in transcript.diff] == [
        ("equal", "do", "do"),
        ("delete", "not", ""),
        ("equal", "open the", "open the"),
        ("replace", "gate", "great"),
    ]
    assert [finding.message for finding in transcript.findings] == ['"not" was not heard']


@pytest.mark.parametrize(
    ("language", "text", "heard", "length"),
    [
        ("zh-CN", "今天天气很好。", "今天 天汽很好", 6),
        (None, "今天天气很好。", "今天天汽很好", 6),
        ("Japanese", "今日は晴れです。", "今日は腫れです", 7),
        ("th", "สวัสดีครับ", "สวัสดีครบ", 10),
    ],
)
def test_a_language_without_spaces_is_counted_by_character(language, text, heard, length):
    transcript = scored(text, heard, language=language)
    assert (transcript.unit, transcript.normalised.errors, transcript.normalised.length) == ("character", 1, length)
    assert transcript.findings == []


@pytest.mark.parametrize(
    ("language", "text", "heard", "found"),
    [
        ("de", "Bitte das Tor nicht öffnen.", "Bitte das Tor öffnen.", ["negation"]),
        ("de", "Es sind 13 Kisten da.", "Es sind 30 Kisten da.", ["number"]),
        ("de", "Es sind 13 Kisten da.", "Es sind dreizehn Kisten da.", []),
        ("hi", "आज मौसम अच्छा है। रुको। हम बाहर चलेंगे।", "आज मौसम अच्छा है। हम बाहर चलेंगे।", ["missing_speech"]),
        ("hi", "कमरा २५ में लोग बैठे हैं।", "कमरा 25 में लोग बैठे हैं", []),
        ("hi", "कमरा २५ में लोग बैठे हैं।", "कमरा 35 में लोग बैठे हैं", ["number"]),
        ("zh", "请你不要打开那个门。", "请你要打开那个门", ["negation"]),
        ("zh", "我今天没有时间去。", "我今天沒有时间去", []),
        ("zh", "我们去市场买了很多水果。", "我们去市场", ["missing_ending"]),
        ("fr", "Le cafe\u0301 est ferme\u0301.", "Le café est fermé.", []),
    ],
)
def test_other_languages_are_flagged_too(language, text, heard, found):
    assert kinds(text, heard, language=language) == found


TEXTS = st.lists(
    st.sampled_from(["not", "one", "point", "1.2.3", "$", "double", "minus", "-0", "hundred", "(", "²", "٣", "好", "."])
    | st.text(max_size=6),
    max_size=12,
).map(" ".join)


@given(TEXTS.filter(str.strip), TEXTS)
def test_any_pair_is_scored_and_a_perfect_hearing_is_never_flagged(text, heard):
    transcript = scored(text, heard)
    assert (transcript.normalised.errors == 0) == all(part.op == "equal" for part in transcript.diff)
    perfect = scored(text, text, critical_words=text.split())
    assert (perfect.plain.errors, perfect.normalised.errors, perfect.findings) == (0, 0, [])


def test_the_recorded_piper_clips_give_the_documented_counts():
    command = [sys.executable, REPOSITORY / "benchmarks" / "transcripts.py", "flags"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    counts = re.findall(r"^\| (?:Clean clips|`[\w-]+` errors) flagged \| (\d+ of \d+)", report, re.MULTILINE)
    page = (REPOSITORY / "docs" / "benchmarks.md").read_text().split("## Transcripts")[1].split("\n## ")[0]
    assert counts[1:3] + counts[4:6] == re.findall(r"\*\*(\d+ of \d+)\*\*", page)
    assert counts[:4:3] == ["4 of 60", "5 of 60"]  # the same voices, with no error planted
    assert counts[-6:] == ["6 of 60", "48 of 49", "5 of 60", "46 of 49", "28 of 28", "3 of 32"]  # without the aligner
    assert set(re.findall(r"cleared by the aligner \| (\d+)", report)) == {"0"}
