"""`long_text`: a text of `service.text_characters` is spoken whole, at the pace of the cases."""

from campaign.assessment.model import Trial
from campaign.assessment.trials.tried import Tried, failed, not_applicable, passed, seconds_of, undecided
from campaign.corpora.corpus import Case
from campaign.corpora.ssml import envelope_of
from campaign.speech.directions import without_directions

_SHORTEST, _LONGEST = 0.7, 1.5  # of the expected length. Smaller losses are left to the check of its words


def judge(tried: Tried) -> Trial:
    if tried.arm.service.text_characters is None:
        longest = max(len(case.text) for case in tried.corpus)
        return not_applicable(f"no text over {longest:,} characters was sent; service.text_characters asks for one")
    if not (answers := tried.answers("long")):
        return undecided("the long text was not sent")
    answer = answers[-1]
    model = next(case for case in tried.corpus if case.id == answer.case_id)
    expected_s = (answer.text_characters - envelope_of(model.text).characters) * _seconds_a_character(tried, model)
    audio_s = round(seconds_of(answer), 1)
    figures = {"text_characters": answer.text_characters, "audio_s": audio_s, "expected_s": round(expected_s, 1)}
    message = f"{answer.text_characters:,} characters gave {audio_s:.1f} s of speech"
    if _SHORTEST * expected_s <= audio_s <= _LONGEST * expected_s:
        return passed(f"{message}, at the pace of the cases", **figures)
    fault = "words were lost or hurried" if audio_s < expected_s else "it dragged or ran on"
    return failed(f"{message}, where the cases' pace calls for {expected_s:.1f} s: {fault}", **figures)


def _seconds_a_character(tried: Tried, model: Case) -> float:
    """The pace of the longest cases that have this one's language and fields. Short ones are largely pauses.

    The long text's words have no markup, and no numbers where enough cases have none, so neither counts here.
    """
    alike = (case for case in tried.corpus if (case.language, case.request) == (model.language, model.request))
    texts = {case.id: " ".join(without_directions(case.text).split()) or case.text for case in alike}
    plain = {name: text for name, text in texts.items() if not any(map(str.isdigit, text))}
    texts = plain if 3 * len(plain) >= len(texts) else texts
    longest = max(map(len, texts.values()))
    lengths = {name: len(text) for name, text in texts.items() if 2 * len(text) >= longest}
    return sum(seconds_of(row) for row in tried.warm if row.case_id in lengths) / sum(lengths.values())
