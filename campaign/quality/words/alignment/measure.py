"""Measures a clip against its text: each word's time, what does not fit, and whether the recogniser slipped."""

import re
from collections.abc import Callable

from rapidfuzz.distance import Levenshtein

from campaign.assessment.second_opinion import is_doubted, is_undecided
from campaign.evidence.alignment import Alignment, Mismatch, Misreading, SecondOpinion, Spelling, TimedWord
from campaign.quality.words.alignment.aligned_text import AlignedText, Span, closest_readings
from campaign.quality.words.alignment.letters import HeardLetters
from campaign.quality.words.alignment.readings import (
    ENGLISH,
    PUNCTUATION,
    is_plain,
    letters_of,
    opposite_of,
    readings_of,
)
from campaign.quality.words.alignment.repeats import possible_repeats
from campaign.quality.words.differences import WordDifference, align
from campaign.quality.words.english import variables_in
from campaign.quality.words.flags import PlacedFinding
from campaign.quality.words.units import CURRENCY_SIGNS
from campaign.speech.directions import without_directions

_LONGEST_OPENING_WORD = 5  # letters
_LARGE_AMOUNT = rf"[{''.join(CURRENCY_SIGNS)}][\d.,]+ (?:thousand|[mb]illion|trillion)\S*"  # its currency is said last
_WORD = re.compile(rf"{_LARGE_AMOUNT}|[^\s\u2014]+")
_UNSOUNDED_ENDING = re.compile(r"(e|(?<=n)[dg]|(?<=s)t)$")  # as in "gate", and often in "weekend", "going" or "last"
_SENTENCE_ENDS = tuple('.!?:"\u201d')

CostOf = Callable[[str, str], list[float] | None]  # how unlikely the recogniser finds each of two texts, in nats


def measure(
    text: str,
    transcribed: str,
    heard: HeardLetters,
    written: list[str],
    flags: list[PlacedFinding],
    cost_of: CostOf | None,
) -> Alignment:
    """`transcribed` is what the recogniser wrote. Its `flags` point into `written`, the text's normalised words."""
    aligned, theirs = AlignedText(_words(text), heard), _words(transcribed)
    keys = ([" ".join(ENGLISH.plain(word)) for word in words] for words in (aligned.words, theirs))
    edits = [step._replace(said=step.said._replace(whole=theirs)) for step in align(*keys) if step.op != "equal"]
    times, sources = aligned.times(), _sources(aligned.words, written)
    variables = variables_in(text)
    return Alignment(
        words=[
            TimedWord(word=word, start_s=start_s, end_s=end_s)
            for word, (start_s, end_s) in zip(aligned.words, times, strict=True)
        ],
        mismatches=[_mismatch(aligned, edits, gap, cost_of) for gap in aligned.gaps()],
        repeats=possible_repeats(aligned),
        misreadings=[
            _misreading(aligned, at)
            for at, said in enumerate(aligned.spoken)
            if said not in aligned.right[at] and aligned.words[at].strip(f"{PUNCTUATION}`") not in variables
        ],
        second_opinions=[
            _second_opinion(aligned, edits, flag, _words_behind(flag, sources, len(aligned.words)), cost_of)
            for flag in flags
        ],
    )


def _words(text: str) -> list[str]:
    """The words as they are written, without any that is only punctuation."""
    return [word for word in _WORD.findall(without_directions(text)) if word.strip(f"{PUNCTUATION}-")]


def _sources(words: list[str], normalised: list[str]) -> list[range]:
    """For each normalised word, the written words that it came from."""
    pieces = [(piece, at) for at, word in enumerate(words) for piece in ENGLISH.normalised(word)]
    owners = [at for _, at in pieces] or [0]
    sources = []
    for op, ours, theirs in align([piece for piece, _ in pieces], normalised):
        if op == "equal":
            sources += [range(at, at + 1) for at in owners[ours.start : ours.end]]
        else:
            candidates = owners[ours.start : ours.end] or owners[max(0, ours.start - 1) : ours.start + 1]
            sources += [range(candidates[0], candidates[-1] + 1)] * len(theirs.words)
    return sources


def _words_behind(flag: PlacedFinding, sources: list[range], count: int) -> range:
    """The written words that a flag is about. For added words, the empty place where they came."""
    start = sources[flag.start].start if flag.start < len(sources) else count
    return range(start, min(count, sources[flag.end - 1].stop) if flag.end > flag.start else start)


def _second_opinion(
    aligned: AlignedText, edits: list[WordDifference], flag: PlacedFinding, words: range, cost_of: CostOf | None
) -> SecondOpinion:
    span, transcribed = _as_transcribed(aligned, edits, words.start, words.stop)
    misfit = aligned.misfit(aligned.spoken[span.first : span.last], span)
    is_readable = all(aligned.spoken[span.first : span.last])  # or the loss of a sign like "<" would fit the text
    margin = _misfit_of(aligned, transcribed, span) - misfit if is_readable else 0.0
    start_s, end_s = aligned.time_between(words.start, words.stop)
    finding = flag.finding.model_copy(update={"start_s": start_s, "end_s": end_s})
    opinion = SecondOpinion(finding=finding, misfit=round(misfit, 1), margin=round(margin, 1))
    touching = _touching(edits, words.start, words.stop)
    if not (cost_of and touching and is_readable and is_undecided(opinion)):
        return opinion
    return opinion.model_copy(update={"certainty": _certainty(aligned.words, touching, cost_of)})


def _certainty(words: list[str], edits: list[WordDifference], cost_of: CostOf) -> float | None:
    """How much likelier the recogniser finds its transcript than the same with these edits undone."""
    theirs = edits[0].said.whole
    restored = list(theirs)
    for edit in reversed(edits):
        restored[edit.said.start : edit.said.end] = words[edit.written.start : edit.written.end]
    # Decoding a text does not ask whether the speech ends there, so only changed words are weighed.
    costs = cost_of(" ".join(theirs), " ".join(restored)) if all(edit.op == "replace" for edit in edits) else None
    return round(costs[1] - costs[0], 1) if costs else None


def _touching(edits: list[WordDifference], first: int, last: int) -> list[WordDifference]:
    return [edit for edit in edits if edit.written.start <= last and edit.written.end >= first]


def _as_transcribed(aligned: AlignedText, edits: list[WordDifference], first: int, last: int) -> tuple[Span, list[str]]:
    """A span around these words, and its text with those of the recogniser's edits that touch them."""
    if touching := _touching(edits, first, last):
        first, last = min(first, touching[0].written.start), max(last, touching[-1].written.end)
    span = aligned.around(first, last)
    words = aligned.words[span.first : span.last]
    for edit in reversed(touching):
        words[edit.written.start - span.first : edit.written.end - span.first] = edit.said.words
    return span, words


def _misfit_of(aligned: AlignedText, words: list[str], span: Span) -> float:
    return aligned.misfit(closest_readings(readings_of(words), aligned.letters(span)), span)


def _misreading(aligned: AlignedText, at: int) -> Misreading:
    span = aligned.around(at, at + 1)
    spoken = aligned.spoken[span.first : span.last]
    choices = [aligned.right[at] if place == at else [each] for place, each in enumerate(spoken, span.first)]
    gain = aligned.misfit(closest_readings(choices, aligned.letters(span)), span) - aligned.misfit(spoken, span)
    start_s, end_s = aligned.time_between(at, at + 1)
    return Misreading(written=aligned.words[at].strip(PUNCTUATION), start_s=start_s, end_s=end_s, gain=round(gain, 1))


def _mismatch(aligned: AlignedText, edits: list[WordDifference], gap: Span, cost_of: CostOf | None) -> Mismatch:
    words, span = aligned.words, aligned.around(gap.first, gap.last)
    spoken, heard = "".join(aligned.spoken[gap.first : gap.last]), aligned.letters(gap)
    wider, transcribed = _as_transcribed(aligned, edits, gap.first, gap.last)
    is_disputed = transcribed != words[wider.first : wider.last]
    start_s, end_s = aligned.time_between(gap.first, gap.last)
    mismatch = Mismatch(
        written=" ".join(words[gap.first : gap.last]),
        heard=aligned.heard.spelt(gap.start, gap.end),
        start_s=start_s,
        end_s=end_s,
        place="end" if gap.last == len(words) else "start" if gap.first == 0 else "middle",
        spelling=_spelling(words, gap, span),
        letters=len(spoken),
        added=len(heard) - len(spoken),
        edits=Levenshtein.distance(spoken, heard),
        lost_at_the_end=_lost_at_the_end(spoken, heard),
        misfit=round(aligned.misfit(aligned.spoken[span.first : span.last], span), 1),
        transcribed_misfit=round(_misfit_of(aligned, transcribed, wider), 1) if is_disputed else None,
        entropy=round(aligned.heard.entropy(gap.start, gap.end), 1),
        reversed_word=_reversed_word(aligned, span),
    )
    if not (cost_of and is_doubted(mismatch)):
        return mismatch
    return mismatch.model_copy(update={"certainty": _certainty(words, _touching(edits, gap.first, gap.last), cost_of)})


def _reversed_word(aligned: AlignedText, span: Span) -> str | None:
    """The word whose opposite makes the text just what was heard, as "can't" for "can"."""
    for at in range(span.first, span.last):
        before, after = "".join(aligned.spoken[span.first : at]), "".join(aligned.spoken[at + 1 : span.last])
        opposite = opposite_of(aligned.spoken[at])
        if opposite is not None and aligned.letters(span) == before + opposite + after:
            return aligned.words[at].strip(PUNCTUATION)
    return None


def _spelling(words: list[str], gap: Span, with_neighbours: Span) -> Spelling:
    own, has_a_name = words[gap.first : gap.last], any(_may_be_a_name(words, at) for at in range(gap.first, gap.last))
    if all(map(is_plain, words[with_neighbours.first : with_neighbours.last])):
        return "name" if has_a_name else "plain"
    return "beside_notation" if own and all(map(is_plain, own)) and not has_a_name else "notation"


def _may_be_a_name(words: list[str], at: int) -> bool:
    """Whether a word has a capital, other than "I" or a short word that opens a sentence."""
    word = words[at].lstrip("\"'(\u201c")
    opens_a_sentence = at == 0 or words[at - 1].endswith(_SENTENCE_ENDS)
    is_ordinary = re.match(r"I\b", word) or (opens_a_sentence and len(letters_of(word)) <= _LONGEST_OPENING_WORD)
    return word[:1].isupper() and not is_ordinary


def _lost_at_the_end(spoken: str, heard: str) -> int:
    """How many letters to take off the reading, for it to be most like those heard."""
    spoken = _UNSOUNDED_ENDING.sub("", spoken)
    cuts = range(max(0, len(spoken) - len(heard)) + 1)
    return min(cuts, key=lambda cut: Levenshtein.distance(spoken[: len(spoken) - cut], heard))
