import re
from xml.etree import ElementTree

import pytest
from simulator.paths import REPOSITORY

from campaign.corpora.corpus import Case, read_corpus
from campaign.supervisor.fresh_texts import FreshTexts

SHIPPED = read_corpus(REPOSITORY / "configs" / "corpora" / "warm-60.jsonl")
CHINESE = "今天天气很好\uff0c我们去公园散步吧。明天可能会下雨。"


def sentences(text):
    return [re.sub(r"\W", "", part).casefold() for part in re.split(r"(?<=[.!?])\s|。", text) if part]


@pytest.mark.parametrize("texts", [[case.text for case in SHIPPED], ["Yes."], ["42"], [CHINESE], ["नमस्ते दुनिया"]])
def test_no_sentence_comes_twice_however_small_the_corpus(texts):
    cases = [Case(id=str(number), text=text) for number, text in enumerate(texts)]
    fresh = FreshTexts(cases, seed=1)
    made = [part for n in range(1200) for part in sentences(fresh.like(cases[n % len(cases)]).text)]
    assert len(set(made)) == len(made)
    assert not set(made) & {part for text in texts for part in sentences(text)}


def test_a_fresh_text_keeps_its_cases_language_fields_and_markup():
    text = '<speak>Der Zug <break time="1s"/> kommt um 6:45 [laughs] heute nicht an.</speak>'
    german = Case(id="de", text=text, language="de", request={"voice": "anna"})
    fresh = FreshTexts([german, *SHIPPED], seed=1)
    for made in (fresh.like(german) for _ in range(10)):
        assert (made.id, made.language, made.request) == ("de", "de", {"voice": "anna"})
        assert re.fullmatch(r'<speak>\w+ \w+ <break time="1s"/> \w+ \w+ 6:45 \[laughs\] [\w ]+\.</speak>', made.text)
        assert set(re.findall(r"\w+", made.text.lower())) <= set(re.findall(r"\w+", text.lower()))


@pytest.mark.parametrize("text", [SHIPPED[0].text, "Yes.", "42", CHINESE])
def test_a_text_led_by_a_word_is_new_and_otherwise_whole(text):
    case = Case(id="one", text=text)
    fresh = FreshTexts([case], seed=1)
    made = {fresh.led_by_a_word(case).text for _ in range(9)}
    assert len(made) == 9
    assert {each.split(" ", 1)[1] for each in made} == {text}


@pytest.mark.parametrize("characters", [12, 2000])
@pytest.mark.parametrize("punctuated", [True, False])
def test_a_text_like_an_ssml_document_is_one_too(characters, punctuated):
    text = '<?xml version="1.0"?><speak version="1.1"><voice name="a">Salt &amp; oil <break/> are here.</voice></speak>'
    fresh = FreshTexts([Case(id="one", text=text)], seed=1)
    case = fresh.of_length(characters, punctuated=punctuated)
    words, led = (ElementTree.fromstring(each.text)[0].text for each in (case, fresh.led_by_a_word(case)))
    assert led.split(" ", 1)[1] == words
    assert 0.6 * characters < len(words if characters < len(text) else case.text) <= characters


def test_each_run_has_other_texts():
    first, second = (FreshTexts(SHIPPED).of_length(1000).text for _ in range(2))
    assert first != second


@pytest.mark.parametrize("characters", [1, 40, 2000, 30_000])
@pytest.mark.parametrize("cases", [SHIPPED, [Case(id="zh", text=CHINESE)]])
def test_a_text_of_a_given_length(cases, characters):
    fresh = FreshTexts(cases, seed=1)
    with_marks, without = (fresh.of_length(characters, punctuated=marks).text for marks in (True, False))
    assert all(max(1, characters - 32) <= len(text) <= characters for text in (with_marks, without))
    assert not re.search(r"[.,!?;:](\s|$)|[。\uff0c]", without)
    assert len(sentences(with_marks)) > characters / 150
