"""What a recogniser can say of a long answer: whether a passage was lost or garbled, and which clips it need hear."""

from collections.abc import Iterator, Sequence
from itertools import product

from campaign.evidence.sizing import HeardAnswer, Measurement, ProbeRow, Sizing
from campaign.evidence.steps import Transcript

_REFERENCE_CHARACTERS = 200  # texts up to this long show how well the recogniser follows the voice
_MOST_REFERENCE_ERRORS = 0.3
_MOST_ADDED_ERRORS = 0.2  # beyond that share, over a whole answer
_FEWEST_FOR_A_RATE = 40  # words
_PASSAGE_WORDS, _WORDS_IN_STEP = 10, 2  # a passage is wrong if in so many words no two in a row are right
_WRONG_AT_THE_END = 3
_CHARACTERS_PER_WORD = 2  # in a language without spaces
_QUOTED_WORDS = 6


def hearing_of(transcript: Transcript) -> HeardAnswer:
    """Reduces a transcript to its error count and its first wrong passage. A few words misheard are no passage."""
    count = transcript.normalised
    return HeardAnswer(errors=count.errors, length=count.length, wrong_passage=_wrong_passage(transcript))


def _wrong_passage(transcript: Transcript) -> str | None:
    """Follows the text through what was heard, and says where the thread is first lost.

    The transcript's own diff will not do. It matches the longest runs first, and a long text has sentences alike.
    """
    space, scale = (" ", 1) if transcript.unit == "word" else ("", _CHARACTERS_PER_WORD)
    sides = [space.join(getattr(part, side) for part in transcript.diff) for side in ("expected", "heard")]
    text, heard = (side.split() if space else list(side) for side in sides)
    reach, run = _PASSAGE_WORDS * scale, _WORDS_IN_STEP * scale
    skips = sorted(product(range(reach), repeat=2), key=sum)
    at = at_heard = 0
    while at < len(text) or at_heard < len(heard):
        if text[at : at + 1] == heard[at_heard : at_heard + 1]:
            at, at_heard = at + 1, at_heard + 1
            continue
        places = ((at + skip, at_heard + skip_heard) for skip, skip_heard in skips)
        in_step = next(((i, j) for i, j in places if i < len(text) and text[i : i + run] == heard[j : j + run]), None)
        if in_step is None:
            break
        at, at_heard = in_step
    rest, rest_heard = text[at:], heard[at_heard:]
    if max(len(rest), len(rest_heard)) >= reach:
        last_right = space.join(text[max(0, at - _QUOTED_WORDS * scale) : at])
        place = f'{at / len(text):.0%} of the way in, after "{last_right}"' if at else "at the start"
        return f"words were lost, garbled or added {place}"
    if sum(word not in rest_heard for word in rest) >= _WRONG_AT_THE_END * scale:
        return f'the ending, "{space.join(rest)}", was not heard'
    return None


def _is_reference(row: ProbeRow, launch: int) -> bool:
    return launch == 1 and row.probe.characters <= _REFERENCE_CHARACTERS


def usual_error_rate(measured: Sequence[Measurement]) -> float | None:
    """The recogniser's error rate on this voice's short texts. None if it has heard none."""
    heard = [hearing for each in measured if _is_reference(each, each.launch) for hearing in each.heard]
    length = sum(hearing.length for hearing in heard)
    return sum(hearing.errors for hearing in heard) / length if length else None


def follows_the_voice(usual_rate: float | None) -> bool:
    """Whether the recogniser is good enough on short texts for its errors on long ones to be the server's."""
    return usual_rate is not None and usual_rate <= _MOST_REFERENCE_ERRORS


def fault_heard(heard: Sequence[HeardAnswer], usual_rate: float) -> str | None:
    """In words, what was wrong with these answers."""
    for hearing in heard:
        if hearing.wrong_passage:
            return hearing.wrong_passage
        rate = hearing.errors / max(1, hearing.length)
        if hearing.length >= _FEWEST_FOR_A_RATE and rate > usual_rate + _MOST_ADDED_ERRORS:
            return f"{rate:.0%} of the words were misheard, against {usual_rate:.0%} in short texts"
    return None


def hearings_of(row: ProbeRow, transcripts: Sequence[Transcript]) -> list[HeardAnswer]:
    """What was heard of a probe's answers."""
    return [hearing_of(transcript) for transcript in transcripts if transcript.request_id in _clips_of(row)]


def clips_to_hear(sizing: Sizing, rows: Sequence[ProbeRow], transcripts: Sequence[Transcript]) -> Iterator[str]:
    """The request ids of a launch's clips, one at a time. The caller adds each to `transcripts` before the next.

    After the short texts comes the heaviest probe, and then each lighter one until one is right, which stands for
    the rest.
    """
    references = [row for row in rows if _is_reference(row, sizing.launch)]
    for row in references:
        yield from _clips_of(row)
    own = [Measurement(**dict(row), launch=sizing.launch, heard=hearings_of(row, transcripts)) for row in references]
    usual_rate = usual_error_rate([*sizing.earlier, *own])
    if usual_rate is None or not follows_the_voice(usual_rate):
        return
    for row in reversed(rows[len(references) :]):
        yield from _clips_of(row)
        heard = hearings_of(row, transcripts)
        if heard and not fault_heard(heard, usual_rate) and not row.probe.is_repeat:
            return


def _clips_of(row: ProbeRow) -> list[str]:
    return [answer.clip for answer in row.answers if answer.clip]
