"""Measures a clip against its text: each word's time, what does not fit, and whether the recogniser slipped."""

from collections.abc import Iterator

from rapidfuzz.distance import Levenshtein

from campaign.evidence.alignment import Alignment, Mismatch, Repeat, SecondOpinion, TimedWord
from campaign.quality.words.alignment.letters import HeardLetters
from campaign.quality.words.alignment.readings import ENGLISH, is_plain, letters_of, readings_of
from campaign.quality.words.alignment.timeline import Span, Timeline, closest_readings
from campaign.quality.words.differences import WordDifference, align
from campaign.quality.words.flags import Flag
from campaign.speech.directions import without_directions

_LONGEST_REPEAT = 12  # words
_SENTENCE_ENDS = tuple('.!?:"\u201d')


def measure(text: str, transcribed: str, heard: HeardLetters, written: list[str], flags: list[Flag]) -> Alignment:
    """`transcribed` is what the recogniser wrote. Its `flags` point into `written`, the text's normalised words."""
    timeline, theirs = Timeline(_words(text), heard), _words(transcribed)
    keys = ([" ".join(ENGLISH.plain(word)) for word in words] for words in (timeline.words, theirs))
    edits = [step._replace(said=step.said._replace(whole=theirs)) for step in align(*keys) if step.op != "equal"]
    times, sources = timeline.times(), _sources(timeline.words, written)
    return Alignment(
        words=[
            TimedWord(word=word, start_s=start_s, end_s=end_s)
            for word, (start_s, end_s) in zip(timeline.words, times, strict=True)
        ],
        mismatches=[_mismatch(timeline, edits, gap) for gap in timeline.gaps()],
        second_opinions=[
            _second_opinion(timeline, edits, flag, _words_behind(flag, sources, len(timeline.words))) for flag in flags
        ],
    )


def _words(text: str) -> list[str]:
    """The words as they are written, without any that is only punctuation."""
    words = without_directions(text).replace("\u2014", " ").split()
    return [word for word in words if letters_of(word) or ENGLISH.normalised(word)]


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


def _words_behind(flag: Flag, sources: list[range], count: int) -> range:
    """The written words that a flag is about. For added words, the empty place where they came."""
    start = sources[flag.start].start if flag.start < len(sources) else count
    return range(start, min(count, sources[flag.end - 1].stop) if flag.end > flag.start else start)


def _second_opinion(timeline: Timeline, edits: list[WordDifference], flag: Flag, words: range) -> SecondOpinion:
    span, transcribed = _as_transcribed(timeline, edits, words.start, words.stop)
    misfit = timeline.misfit(timeline.spoken[span.first : span.last], span)
    margin = _misfit_of(timeline, transcribed, span) - misfit
    start_s, end_s = timeline.time_between(words.start, words.stop)
    finding = flag.finding.model_copy(update={"start_s": start_s, "end_s": end_s})
    return SecondOpinion(finding=finding, misfit=round(misfit, 1), margin=round(margin, 1))


def _as_transcribed(timeline: Timeline, edits: list[WordDifference], first: int, last: int) -> tuple[Span, list[str]]:
    """A span around these words, and its text with those of the recogniser's edits that touch them."""
    touching = [edit for edit in edits if edit.written.start <= last and edit.written.end >= first]
    if touching:
        first, last = min(first, touching[0].written.start), max(last, touching[-1].written.end)
    span = timeline.around(first, last)
    words = timeline.words[span.first : span.last]
    for edit in reversed(touching):
        words[edit.written.start - span.first : edit.written.end - span.first] = edit.said.words
    return span, words


def _misfit_of(timeline: Timeline, words: list[str], span: Span) -> float:
    return timeline.misfit(closest_readings(readings_of(words), timeline.letters(span)), span)


def _mismatch(timeline: Timeline, edits: list[WordDifference], gap: Span) -> Mismatch:
    words, span = timeline.words, timeline.around(gap.first, gap.last)
    spoken = "".join(timeline.spoken[gap.first : gap.last])
    wider, transcribed = _as_transcribed(timeline, edits, gap.first, gap.last)
    is_disputed = transcribed != words[wider.first : wider.last]
    start_s, end_s = timeline.time_between(gap.first, gap.last)
    return Mismatch(
        written=" ".join(words[gap.first : gap.last]),
        heard=timeline.heard.spelt(gap.start, gap.end),
        transcribed=" ".join(transcribed) if is_disputed else None,
        start_s=start_s,
        end_s=end_s,
        place="end" if gap.last == len(words) else "start" if gap.first == 0 else "middle",
        is_plain=all(map(is_plain, words[span.first : span.last])),
        has_name=any(_is_name(words, at) for at in range(gap.first, gap.last)),
        letters=len(spoken),
        edits=Levenshtein.distance(spoken, timeline.letters(gap)),
        misfit=round(timeline.misfit(timeline.spoken[span.first : span.last], span), 1),
        transcribed_misfit=round(_misfit_of(timeline, transcribed, wider), 1) if is_disputed else None,
        repeat=_likeliest_repeat(timeline, gap),
    )


def _is_name(words: list[str], at: int) -> bool:
    return words[at].lstrip("\"'(\u201c")[:1].isupper() and words[at].partition("'")[0] != "I"


def _likeliest_repeat(timeline: Timeline, gap: Span) -> Repeat | None:
    """The run of words in or beside a gap that best explains its added letters, if any brings the text nearer."""
    wide = timeline.around(max(0, gap.first - _LONGEST_REPEAT), min(len(timeline.words), gap.last + _LONGEST_REPEAT))
    letters = timeline.letters(wide)

    def distance(run: tuple[int, int, int]) -> int:
        return Levenshtein.distance("".join(_repeated(timeline, wide, *run)), letters)

    first, last, times = min(_runs_near(timeline, gap), key=distance, default=(gap.first, gap.first, 0))
    if distance((first, last, times)) >= distance((first, last, 0)):
        return None
    span = timeline.around(min(first, gap.first), max(last, gap.last))
    plain, repeated = (timeline.misfit(_repeated(timeline, span, first, last, n), span) for n in (0, times))
    start = span.start + sum(map(len, timeline.spoken[span.first : last]))
    end = span.end - sum(map(len, timeline.spoken[last : span.last]))
    start_s, end_s = timeline.heard.time_of(*((start, end) if start < end else (gap.start, gap.end)))
    words = " ".join(timeline.words[first:last])
    return Repeat(words=words, start_s=start_s, end_s=end_s, gain=round(plain - repeated, 1), misfit=round(repeated, 1))


def _runs_near(timeline: Timeline, gap: Span) -> Iterator[tuple[int, int, int]]:
    """Each run of words that touches a gap, and how many more times it would be said to fill it."""
    added = gap.end - gap.start - sum(map(len, timeline.spoken[gap.first : gap.last]))
    for first in range(max(0, gap.first - _LONGEST_REPEAT), gap.last + 1):
        for last in range(max(first + 1, gap.first), min(first + _LONGEST_REPEAT, len(timeline.words)) + 1):
            if 0 < (letters := sum(map(len, timeline.spoken[first:last]))) <= 2 * added + 2:
                yield first, last, max(1, round(added / letters))


def _repeated(timeline: Timeline, span: Span, first: int, last: int, times: int) -> list[str]:
    spoken = timeline.spoken
    return spoken[span.first : last] + times * spoken[first:last] + spoken[last : span.last]
