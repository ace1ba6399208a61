"""The second opinion, on a CTC model's output that is made up from letters."""

import io
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from campaign.arms.transcription import Transcription
from campaign.assessment.pace import pace_findings
from campaign.assessment.second_opinion import aligned_flags
from campaign.assessment.words import word_findings
from campaign.corpora.corpus import Case
from campaign.evidence.alignment import Rehearing, Repeat, TimedWord
from campaign.evidence.steps import Transcript
from campaign.quality.acoustic import damage
from campaign.quality.acoustic.wav2vec2 import LETTERS, Hearing, Wav2Vec2
from campaign.quality.transcription import transcriber
from campaign.quality.words.scoring import score

TEXT = "Please close the heavy gate before leaving."
SAID = "please close the heavy gate before leaving"


def log_probs(letters):
    """Each letter or space takes 60 ms. For a "?", five letters in turn are hardly likelier than any other."""
    logits = []
    for letter in letters:
        if letter == "?":
            logits += [np.eye(len(LETTERS))[LETTERS.index(each)] for each in "rmbwl"]
        else:
            logits += [12 * np.eye(len(LETTERS))[column] for column in (LETTERS.index(letter), 0, 0)]
    logits = np.array(logits, np.float32)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def transcript(text, letters, heard=None, language="en", cost_of=None, **keys):
    """As it is read back from a run. Unless told otherwise, the recogniser smooths everything over."""
    case, clip = (
        Case(id="a", text=text, language=language, **keys),
        {"request_id": "request-0002", "audio_sha256": "0" * 64, "cost_of": cost_of},
    )
    scored = score(case, text if heard is None else heard, audio_s=9.0, log_probs=log_probs(letters), **clip)
    return Transcript.model_validate_json(scored.model_dump_json())


def flags(*arguments, **keys):
    return [(each.kind, each.start_s, each.end_s) for each in word_findings(transcript(*arguments, **keys))]


def place(letters, words):
    """The time of the last place where these words are among the letters, to within a letter or two."""
    at = letters.rindex(words)
    return pytest.approx(0.06 * at, abs=0.13), pytest.approx(0.06 * (at + len(words)), abs=0.13)


def test_each_word_gets_its_time_however_it_is_read():
    letters = "pay forty five dollars by march the third in lester"
    words = transcript("Pay $45 by March 3 in Leicester.", letters).alignment.words
    said = ["pay", "forty five dollars", "by", "march", "the third", "in", "lester"]
    assert [word.word for word in words] == ["Pay", "$45", "by", "March", "3", "in", "Leicester."]
    assert [(word.start_s, word.end_s) for word in words] == [place(letters, each) for each in said]


@pytest.mark.parametrize(
    ("letters", "kind", "words"),
    [
        ("please close the the heavy gate before leaving", "repeat", "the"),
        ("please close the heavy gate heavy gate before leaving", "repeat", "heavy gate"),
        (f"my voice {SAID}", "extra_speech", "my voice"),
        (f"{SAID} okay", "extra_speech", "okay"),
        ("please close the heavy gate before leav", "missing_ending", "leav"),
        ("please close the gate before leaving", "missing_speech", " g"),
        ("please close the romulon ix before leaving", "garbled", "romulon ix"),
    ],
)
def test_what_the_recogniser_smooths_over_is_flagged_in_its_place(letters, kind, words):
    assert flags(TEXT, letters) == [(kind, *place(letters, words))]


def test_a_name_may_be_spelt_in_any_way_but_not_babbled():
    assert flags("We met Siobhan there.", "we met chevorn there") == []
    assert [kind for kind, *_ in flags("We met Siobhan there.", "we met ?? there")] == ["garbled"]


@pytest.mark.parametrize(
    ("text", "letters", "heard"),
    [
        (
            "It opened in 1908 and was rebuilt later.",
            "it opened in nineteen o eight turn out rosy later",
            "It opened in 1908 turn out rosy later.",
        ),
        ("The 14 wooden crates are here.", "the fourteen plastic jugs are here", "The 14 plastic jugs are here."),
        (
            "Write to help@example.com and mention the error.",
            "write to help at example look out in the error",
            "Write to help at example. Look out in the error.",
        ),
        ("We met Alexandra Thompson there.", "we met by four of which quit there", None),
    ],
)
def test_a_number_or_a_name_hides_no_other_words_in_their_place(text, letters, heard):
    assert flags(text, letters, heard)


@pytest.mark.parametrize(("entropy", "kinds"), [(7, ["garbled"]), (2, [])])
def test_an_address_that_neither_model_makes_out_is_garbled_and_an_unknown_reading_is_not(entropy, kinds):
    text, heard = "Send it to support@example.com now.", "Send it to support at example con the vowel now."
    alignment = transcript(text, "send it to support at exim clon dy range ovaly now", heard).alignment
    (mismatch,) = alignment.mismatches
    changes = {"mismatches": [mismatch.model_copy(update={"entropy": entropy})], "second_opinions": []}
    assert [each.kind for each in aligned_flags(alignment.model_copy(update=changes))] == kinds


def test_a_lost_syllable_that_both_models_miss_is_flagged():
    text, heard = "Bring the torch with you.", "Bring the tour with you."
    assert flags(text, "bring the to with you", heard, cost_of=lambda *_: [5, 15])
    assert not flags(text, "bring the torch with you", heard, cost_of=lambda *_: [5, 15])


def test_another_word_is_flagged_only_if_both_models_heard_it():
    letters = SAID.replace("gate", "door")
    assert flags(TEXT, letters) == []
    assert flags(TEXT, letters, TEXT.replace("gate", "door")) == [("other_words", *place(letters, "door"))]


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        (TEXT, "pleas close a hevy gait before leavinn"),
        ("It cost $5 million.", "it cost five million dollars"),
        ("It cost £12.50 in 1908.", "it cost twelve pounds fifty in nineteen o eight"),
        ("Come at 9:00 sharp.", "come at nine o'clock sharp"),
        ("Bring pens, paper, etc.", "bring pens paper et cetera"),
        ("Ask Prof. Lee at Acme Inc. today.", "ask professor lee at acme incorporated today"),
        ("Mail me@example.com the SQL file.", "mail me at example dot com the sequel file"),
        ("Fly from Reykjavik to Montevideo now.", "fly from rak to vich to mante vidao now"),
        ("[laughs] That was close.", "ha ha ha that was close"),
    ],
)
def test_a_right_reading_is_not_flagged(text, letters):
    assert flags(text, letters) == []


@pytest.mark.parametrize(
    ("text", "right", "heard", "wrong", "kind"),
    [
        ("Take 13 boxes.", "take thirteen boxes", "Take 30 boxes.", "take thirty boxes", "number"),
        ("Take 1-2 pills.", "take one to two pills", "Take 12 pills.", "take twelve pills", "number"),
        ("It is -5 here.", "it is minus five here", "It is 5 here.", "it is five here", "number"),
        ("Take 5 mg now.", "take five milligrams now", "Take 5 g now.", "take five grams now", "number"),
        ("You can't go in.", "you can't go in", "You can go in.", "you can go in", "negation"),
        ("Do open it.", "do open it", "Do not open it.", "do not open it", "negation"),
        ("Come on Monday.", "come on monday", "Come on Sunday.", "come on sunday", "date"),
        ("Ask for Martin.", "ask for martin", "Ask for Morton.", "ask for morton", "critical_word"),
    ],
)
def test_a_slip_of_the_recogniser_is_overruled_and_a_real_change_is_not(text, right, heard, wrong, kind):
    keys = {"critical_words": ["Martin"]}
    assert flags(text, right, heard, **keys) == []
    assert transcript(text, right, heard, **keys).normalised.errors > 0
    assert [found for found, *_ in flags(text, wrong, heard, **keys)] == [kind]


@pytest.mark.parametrize(
    ("letters", "costs", "kinds"),
    [
        ("take the white oness now", [5, 6], []),
        ("take the white oness now", [5, 15], ["number"]),
        ("take the white oness now", None, ["number"]),
        ("take the white one now", [5, 6], ["number"]),
    ],
    ids=["a slip", "it is sure", "it cannot say", "the aligner agrees with it"],
)
def test_a_close_call_is_overruled_only_if_the_recogniser_finds_the_text_about_as_likely(letters, costs, kinds):
    text, heard = "Take the white ones now.", "Take the white one now."
    found = flags(text, letters, heard, cost_of=lambda *texts: {(heard, text): costs}[texts])
    assert [kind for kind, *_ in found] == kinds


@pytest.mark.parametrize(
    ("amount", "right", "wrong"),
    [
        ("$45", "forty five dollars", "dollar forty five"),
        ("$1.50", "a dollar fifty", "dollar one point five zero"),
        ("£12.50", "twelve pounds fifty", "pound twelve point five zero"),
        ("€3 million", "three million euros", "euros three million"),
        ("$5-$10", "five to ten dollars", "dollar five dollar ten"),
    ],
)
def test_a_currency_that_is_said_before_its_amount_is_flagged_though_the_recogniser_tidies_it(amount, right, wrong):
    text, letters = f"Please pay {amount} before Friday.", "please pay {} before friday".format
    assert flags(text, letters(right)) == []
    assert flags(text, letters(wrong)) == [("number", *place(letters(wrong), wrong))]


def test_a_currency_that_the_recogniser_writes_before_its_amount_is_flagged_with_or_without_the_aligner():
    text, heard = "It costs $45 today.", "It costs dollar 45 today."
    for letters in ("it costs dollar forty five today", " "):
        assert {kind for kind, *_ in flags(text, letters, heard, cost_of=lambda *texts: [5, 5])} == {"number"}
    assert flags(text, "it costs forty five dollars today", heard) == []


def test_a_currency_said_first_is_named_though_the_recogniser_heard_another_amount():
    scored = transcript("It costs $45 today.", "it costs dollar forty five today", "It costs $1.45 today.")
    assert '"$45" was read with its currency first' in [each.message for each in word_findings(scored)]


def test_a_yen_amount_in_millions_and_rupees_said_first_are_right():
    assert flags("It costs ¥5 million today.", "it costs five million yen today") == []
    assert flags("It costs ₹500 today.", "it costs rupees five hundred today") == []


def test_a_word_that_neither_model_heard_is_flagged_though_they_spell_it_apart():
    text, letters = "We ate some gnocchi there.", "we ate some knockeye there"
    assert flags(text, letters, "We ate some Nakai there.") == [("other_words", *place(letters, "knockeye"))]
    assert flags(text, letters) == []


@pytest.mark.parametrize(("costs", "kinds"), [([5, 10], ["other_words"]), ([5, 6], []), (None, [])])
def test_a_like_word_is_flagged_if_the_recogniser_rules_the_text_out(costs, kinds):
    text, heard = "We ate some gnocchi there.", "We ate some Nakai there."
    found = flags(text, "we ate some nockey there", heard, cost_of=lambda *texts: {(heard, text): costs}[texts])
    assert [kind for kind, *_ in found] == kinds


@pytest.mark.parametrize(
    ("written", "said"),
    [("can", "can't"), ("can't", "can"), ("never", "ever"), ("did not", "did"), ("unlock", "lock"), ("lock", "unlock")],
)
def test_a_reversed_word_is_flagged_though_the_recogniser_writes_the_text(written, said):
    text, letters = f"They {written} bolt the gate.", "they {} bolt the gate".format
    assert [kind for kind, *_ in flags(text, letters(said))] == ["negation"]
    assert flags(text, letters(written)) == flags("They never bolt the gate.", letters("nevah")) == []


@pytest.mark.parametrize(
    ("text", "letters", "heard", "kinds"),
    [
        ("Run echo $1 here.", "run echo dollar one here", "Run echo $1 here.", set()),
        ("Run echo $1 here.", "run echo dollar one here", "Run echo dollar 1 here.", set()),
        ("Run echo $1 here.", "run echo dollar two here", "Run echo dollar 2 here.", {"number"}),
        ("Pay just $1 here.", "pay just dollar one here", "Pay just $1 here.", {"number"}),
        ("The shell is $45.", "the shell is dollar forty five", "The shell is $45.", {"number"}),
        ("Each shell is $5.", "each shell is dollar five", "Each shell is $5.", {"number"}),
        ("Run `ls` for $5.", "run ls for dollar five", "Run ls for $5.", {"number"}),
        ("Run `ls $5` now.", "run ls dollar five now", "Run ls $5 now.", set()),
        ("Use echo $1 for $1.", "use echo dollar one for dollar one", "Use echo $1 for $1.", {"number"}),
        ("Pay ₹10, ₹20.", "pay ten rupees twenty rupees", "Pay 10 rupees 20 rupees.", set()),
        ("Pay ₹10, ₹20.", "pay rupees ten rupees twenty", "Pay rupees 10, rupees 20.", set()),
        ("Pay USD 5, USD 10.", "pay five dollars ten dollars", "Pay $5, $10.", set()),
        ("Pay USD 4.50.", "pay dollars four point five o", "Pay US dollars 4.50.", set()),
        ("Pay USD 45 now.", "pay u s dollars forty five now", "Pay US dollars 45 now.", set()),
        ("Pay USD 45 now.", "pay euros forty five now", "Pay euros 45 now.", {"number"}),
        ("Pay ₹1,500 now.", "pay rupees fifteen hundred now", "Pay rupees 1500 now.", set()),
    ],
)
def test_a_variable_and_a_currency_s_code_may_be_read_from_left_to_right(text, letters, heard, kinds):
    assert {kind for kind, *_ in flags(text, letters, heard)} == kinds


RIGHT, WRONG = ("Take 13 boxes.", "take thirteen boxes"), ("Take 30 boxes.", "take thirty boxes")
REPEATED, UNALIGNED = ("Take 13 boxes.", "take take thirteen boxes"), ("Take 13 boxes.", " ")
DOUBLED = ("Take 1313 boxes.", "take thirteen thirteen boxes")


@pytest.mark.parametrize(
    ("hearings", "endpoint", "kinds"),
    [
        ([RIGHT], None, []),
        ([WRONG, RIGHT, RIGHT], None, []),
        ([WRONG, RIGHT, WRONG], None, ["number"]),
        ([WRONG, WRONG], None, ["number"]),
        ([WRONG, UNALIGNED], None, ["number"]),
        ([REPEATED], None, ["repeat"]),
        ([DOUBLED], None, ["number"]),
        ([WRONG], "http://127.0.0.1:1", ["number"]),
    ],
)
def test_a_changed_word_is_dropped_only_if_it_is_right_at_both_other_speeds(monkeypatch, hearings, endpoint, kinds):
    """The stand-ins for the models tell each hearing by the clip's length, and fail on one that is not needed."""
    by_length = dict(zip((100, 114, 89), hearings, strict=False))

    def hear(wav, **_):
        return by_length[round(soundfile.info(io.BytesIO(wav)).frames / 160)][0]

    recogniser = SimpleNamespace(hear=hear, cost_of=lambda *_: None)
    no_damage = np.zeros((0, len(damage.FAULTS)))
    aligner = SimpleNamespace(hear=lambda clip: Hearing(log_probs(by_length[round(len(clip) / 160)][1]), no_damage))
    monkeypatch.setattr(transcriber, "choose_recogniser", lambda *_: recogniser)
    monkeypatch.setattr(transcriber, "Wav2Vec2", lambda _: aligner)
    soundfile.write(wav := io.BytesIO(), np.zeros(16_000), 16_000, format="WAV")
    clip = transcriber.SpokenClip(Case(id="a", text=RIGHT[0], language="en"), "request-0002", wav.getvalue())

    scored = transcriber.ClipTranscriber(Transcription(endpoint=endpoint), print).transcript(clip)
    stored = Transcript.model_validate_json(scored.model_dump_json())
    assert ([each.kind for each in word_findings(stored)], len(stored.rehearings)) == (kinds, len(hearings) - 1)
    assert stored.heard == hearings[0][0]


@pytest.mark.parametrize(
    ("first", "others", "kinds"),
    [
        ("do not close the ??? gate", ("heavy", "heavy"), []),
        ("do not close the ??? gate", ("hovo", "heavy"), []),
        ("do not close the ??? gate", ("hovo", "hovo"), ["garbled"]),
        ("do close the heavy gate", ("heavy", "heavy"), ["negation"]),
    ],
)
def test_no_other_speed_clears_a_lost_word_or_one_that_is_never_made_out(first, others, kinds):
    text = "Do not close the heavy gate."
    again = [transcript(text, f"do not close the {word} gate") for word in others]
    rehearings = [Rehearing(speed=1, heard=text, alignment=each.alignment) for each in again]
    reheard = transcript(text, first).model_copy(update={"rehearings": rehearings})
    assert not any(map(word_findings, again))
    assert [each.kind for each in word_findings(reheard)] == kinds


def test_a_last_letter_that_speakers_drop_is_no_cut_ending():
    assert flags("Enjoy the weekend.", "enjoy the weeken") == []
    assert [kind for kind, *_ in flags("Enjoy the weekend.", "enjoy the week")] == ["missing_ending"]


def test_a_voice_that_the_aligner_is_never_sure_of_is_not_garbled_for_that():
    def entropy(unsure_of):
        rows = log_probs("please close the hefy kate before leaving")
        rows[unsure_of] *= 0.55
        rows -= np.logaddexp.reduce(rows, axis=1, keepdims=True)
        scored = score(Case(id="a", text=TEXT), TEXT, request_id="", audio_sha256="", log_probs=rows)
        return max(mismatch.entropy for mismatch in scored.alignment.mismatches)

    assert entropy(slice(None)) < 2 < 5 < entropy(slice(51, 78))


def with_measures(scored, **measures):
    return scored.model_copy(update={"alignment": scored.alignment.model_copy(update=measures)})


@pytest.mark.parametrize(("gain", "misfit", "is_flagged"), [(-3, 3, True), (-3, 15, False), (3, 15, True)])
def test_a_repeat_that_fits_worse_than_the_text_counts_only_among_clear_words(gain, misfit, is_flagged):
    repeat = Repeat(words="the", first_said_s=1, start_s=1.2, end_s=1.4, gain=gain, misfit=misfit)
    assert bool(word_findings(with_measures(transcript(TEXT, SAID), repeats=[repeat]))) == is_flagged


@pytest.mark.parametrize(("misfit", "elsewhere", "is_flagged"), [(24, 0, True), (24, 8, False), (31, 19, True)])
def test_words_must_be_further_off_to_be_garbled_in_a_clip_that_is_misspelt_throughout(misfit, elsewhere, is_flagged):
    scored = transcript(TEXT, "plees close the romulon ix before leaving")
    slight, gross = scored.alignment.mismatches
    slight, gross = (
        slight.model_copy(update={"misfit": elsewhere}),
        gross.model_copy(update={"misfit": misfit, "entropy": 9}),
    )
    assert bool(word_findings(with_measures(scored, mismatches=[slight, gross]))) == is_flagged


def test_may_is_no_month_where_it_is_a_verb():
    assert not transcript("As you may have guessed.", " ", "As you make a guest.").findings
    assert [each.kind for each in transcript("Come in May, then.", " ", "Come in, then.").findings] == ["date"]
    assert [each.kind for each in transcript("I will see you May 5.", " ", "I will see you 5.").findings] == ["date"]


def test_a_name_that_starts_with_o_holds_no_zero():
    assert flags("Ask Okonkwo at ten.", "ask oconquo at ten", "Ask O'Conquo at ten.") == []


def test_words_that_are_rushed_or_dragged_are_flagged_in_their_place():
    def timed(*lengths_s):
        edges = np.cumsum([0, *lengths_s])
        return [TimedWord(word="word", start_s=start, end_s=end) for start, end in pairwise(edges)]

    usual = [0.3] * 8
    voice = {"a": timed(*usual * 5), "b": timed(*usual, *[0.15] * 8, *usual), "c": timed(*[0.6] * 8)}
    (quick, rushed), (slow, dragged) = pace_findings(voice)
    assert (quick, slow, "quicker" in rushed.message, "slower" in dragged.message) == ("b", "c", True, True)
    assert (rushed.start_s, rushed.end_s) == (pytest.approx(2.4, abs=0.31), pytest.approx(3.6, abs=0.31))
    assert not list(pace_findings({"b": voice["b"]}))
    ((_, held),) = pace_findings({"a": voice["a"], "d": timed(*usual, 2, *usual)})
    assert (held.start_s, held.end_s) == pytest.approx((2.4, 4.4), abs=0.1)


def test_a_recogniser_that_loops_is_overruled():
    assert flags(TEXT, SAID, 20 * f"{TEXT} ") == []


def test_a_sign_that_went_unread_is_not_overruled_with_the_slip_beside_it():
    assert [kind for kind, *_ in flags("Keep it < 4 here.", "keep it four here", "Keep it fur here.")] == ["number"]


def test_a_flag_stands_where_neither_model_heard_the_text():
    letters = "it opened in nineteen o three we think"
    found = flags("It opened in 1908, we think.", letters, "It opened in 2077, we think.")
    assert found == [("number", *place(letters, "nineteen o three"))]


@pytest.mark.parametrize(
    ("language", "letters", "why"),
    [
        ("de", "nicht", "knows only English"),
        ("en", " ", "heard no speech"),
        (None, "nym dry cig keystone", "not be English"),
    ],
)
def test_without_a_second_opinion_a_flag_stands_and_covers_the_clip(language, letters, why):
    scored = transcript("Nimm 13 Kisten.", letters, "Nimm 30 Kisten.", language=language)
    assert (scored.alignment, why in scored.unaligned) == (None, True)
    assert [(each.kind, each.start_s, each.end_s) for each in word_findings(scored)] == [("number", 0, 9)]


PIECES = st.lists(
    st.sampled_from(["a", "not", "the", "gate", "$5", "1/2", "9:05", "-", "é", "[sighs]", "U.S.", "9" * 30])
)


@given(PIECES.map(" ".join).filter(str.strip), PIECES.map(" ".join), st.text("aegnot ?", min_size=1))
def test_every_word_and_flag_lies_within_the_clip(text, heard, letters):
    scored = transcript(text, letters, heard, language="en", critical_words=["gate"])
    clip_s = max(9.0, 0.1 * len(letters))
    for each in (*word_findings(scored), *(scored.alignment.words if scored.alignment else ())):
        assert 0 <= each.start_s <= each.end_s <= clip_s


def test_a_long_clip_is_heard_in_windows_that_join_without_a_seam(monkeypatch):
    """The stand-in for the model gives back a sample from each frame, so every row shows where it came from."""
    model = object.__new__(Wav2Vec2)
    model._session = SimpleNamespace(run=lambda _, given: 2 * [given["samples"][:, 0, :-399:320, None]])
    loud_frames = [3, 583, 584, 585, 1166, 1167, 1750]
    samples = np.zeros(1751 * 320 + 7, np.float32)
    samples[np.multiply(loud_frames, 320)] = 1
    monkeypatch.setattr(damage, "log_odds", np.negative)
    rows, odds = model.hear(samples)
    assert (odds == -rows).all()
    assert (len(rows), np.flatnonzero(rows[:, 0] > 1).tolist()) == (1751, loud_frames)
    assert len(model.hear(samples[:1]).log_probs) == 1
