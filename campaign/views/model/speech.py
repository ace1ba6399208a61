"""What is known of the speech itself: error rates, flags with their diffs, and what listeners said.

Functions that take a `Roster` put names in place of pseudonyms, and add the listeners' notes. Only the owner's terminal
passes one: others may see a report or a page.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

from campaign.evidence.listeners import Roster
from campaign.views.model.tolerant import Number, Tolerant, Words, YesOrNo
from campaign.views.text import UNKNOWN, Fact, TextTable, counted, formatted, or_unknown

DIFF_LEGEND = "[-not heard-] {+heard instead+}"

_PERCENT, _SCORE = "{:.1%}", "{:.2f}"
_CONTEXT_WORDS, _MOST_CHANGED_WORDS, _MOST_STRETCHES = 4, 30, 40
_LONGEST_WORD = 40  # a language written without spaces is one long word
_FLAG_ORDER = {"confirmed": 0, "open": 1}
_DIFF_MARKS = {"same": "{}", "lost": "[-{}-]", "added": "{{+{}+}}"}


class RecogniserView(Tolerant, frozen=True):
    model: str | None = None
    name: str | None = None

    def __str__(self) -> str:
        return self.model or self.name or "an unnamed recogniser"


class ErrorRateView(Tolerant, frozen=True):
    cases: Number = None
    unit: str = UNKNOWN
    plain: Number = None
    normalised: Number = None


class ErrorRatesView(Tolerant, frozen=True):
    overall: ErrorRateView = ErrorRateView()
    by_category: dict[str, ErrorRateView] = {}


class EarlierTranscriptionView(Tolerant, frozen=True):
    recogniser: RecogniserView = RecogniserView()
    error_rate: ErrorRateView = ErrorRateView()


class FindingView(Tolerant, frozen=True):
    kind: str = UNKNOWN
    message: str | None = None
    start_s: Number = None
    end_s: Number = None

    @property
    def has_place(self) -> bool:
        return self.start_s is not None and self.end_s is not None

    def __str__(self) -> str:
        place = f" ({self.start_s:.2f} to {self.end_s:.2f} s)" if self.has_place else ""
        return (self.message or self.kind) + place


AnyFinding = Annotated[FindingView, BeforeValidator(lambda given: {"kind": given} if type(given) is str else given)]


class DiffPartView(Tolerant, frozen=True):
    op: str = UNKNOWN
    expected: str = ""
    heard: str = ""


class ReviewView(Tolerant, frozen=True):
    listener: str = UNKNOWN
    verdict: str = UNKNOWN
    note: str | None = None


class FlaggedCaseView(Tolerant, frozen=True):
    case_id: str = UNKNOWN
    request_id: str = UNKNOWN
    status: str = "open"
    reasons: list[AnyFinding] = []
    diff: list[DiffPartView] = []
    reviews: list[ReviewView] = []
    beyond_the_need: YesOrNo = None


class RunFlagView(Tolerant, frozen=True):
    kind: str = UNKNOWN
    message: str | None = None
    status: str = "open"
    case_ids: list[Words] = []
    sample_case_ids: list[Words] = []
    places: dict[str, list[tuple[Number, Number]]] = {}

    def of(self, case_id: str) -> list[FindingView]:
        """Where one of its cases has it."""
        message = f"{self.kind.replace('_', ' ')}, as in most clips"
        return [FindingView(message=message, start_s=start, end_s=end) for start, end in self.places.get(case_id, ())]

    def __str__(self) -> str:
        what = f"{self.kind.replace('_', ' ')} in {counted(len(self.case_ids), 'clip')} ({self.status})"
        return f"{what}, such as: {self.message}. The samples to hear are {', '.join(self.sample_case_ids)}"


class DroppedVotesView(Tolerant, frozen=True):
    listeners: list[Words] = []


class TallyView(Tolerant, frozen=True):
    result: str = UNKNOWN
    summary: str = UNKNOWN
    share: Number = None
    wilson_low: Number = None
    wilson_high: Number = None
    listeners: list[Words] = []
    reviewed_first: list[Words] = []
    dropped: DroppedVotesView = DroppedVotesView()


class ControlView(Tolerant, frozen=True):
    arm: str = UNKNOWN
    run_id: str = UNKNOWN


class BlindTestView(Tolerant, frozen=True):
    control: ControlView = ControlView()
    tally: TallyView | None = None


class DefectView(Tolerant, frozen=True):
    case_id: str = UNKNOWN
    listener: str = UNKNOWN


class ListeningView(Tolerant, frozen=True):
    unsigned_defects: list[DefectView] = []
    withdrawn_defects: list[DefectView] = []
    awaited: list[Words] = []
    excused: list[Words] = []


class LikenessView(Tolerant, frozen=True):
    cases: Number = None
    distance: Number = None
    limit: Number = None
    unlike: Number = None


class NaturalnessView(Tolerant, frozen=True):
    model: str = UNKNOWN
    score: Number = None
    interval: list[Number] = []


class QualityView(Tolerant, frozen=True):
    """An assessment's `independent_quality`."""

    asr_status: str | None = None
    recogniser: RecogniserView | None = None
    error_rates: ErrorRatesView = ErrorRatesView()
    earlier_transcriptions: list[EarlierTranscriptionView] = []
    flagged_cases: list[FlaggedCaseView] | None = None  # None: nothing looked for flags
    run_flags: list[RunFlagView] = []
    blind_test: BlindTestView | None = None
    listening: ListeningView | None = None
    likeness: LikenessView | None = None
    naturalness: NaturalnessView | None = None

    @property
    def was_listened_to(self) -> bool:
        return bool(self.listening or self.blind_test or any(case.reviews for case in self.flagged_cases or ()))


class DiffStretch(NamedTuple):
    kind: Literal["same", "lost", "added"]
    words: str


class Flag(NamedTuple):
    """A flagged case, in words."""

    case_id: str
    request_id: str
    status: str
    reasons: list[str]
    diff: list[DiffStretch]  # empty where the transcript is the text
    reviews: list[str]

    @property
    def marked_diff(self) -> str:
        return " ".join(_DIFF_MARKS[stretch.kind].format(stretch.words) for stretch in self.diff)


def error_table(quality: QualityView) -> TextTable | None:
    """Error rates by category and overall. None before any transcription."""
    overall, by_category = quality.error_rates.overall, quality.error_rates.by_category
    if not overall.cases:
        return None
    rates = list(by_category.items()) if len(by_category) > 1 else []
    rows = []
    for name, rate in (*rates, ("all", overall)):
        label = f"{name} ({rate.unit})" if overall.unit == "mixed" and rate.unit != "word" else name
        percents = (formatted(rate.plain, _PERCENT), formatted(rate.normalised, _PERCENT))
        rows.append([label, or_unknown(rate.cases), *percents])
    unit = "Character" if overall.unit == "character" else "Word"
    return TextTable([f"{unit} error rate", "cases", "plain", "normalised"], rows)


def speech_facts(quality: QualityView) -> Iterator[Fact]:
    """Which recognisers heard the speech, and how many cases are flagged."""
    if quality.recogniser:
        partly = "; it has not heard every case" if quality.asr_status == "partial" else ""
        yield Fact("Heard by", f"{quality.recogniser}{partly}")
    for earlier in quality.earlier_transcriptions:
        rate = formatted(earlier.error_rate.normalised, _PERCENT)
        yield Fact("Heard by", f"earlier, {earlier.recogniser}: {rate} normalised")
    yield from (Fact("Run flag", str(flag)) for flag in quality.run_flags)
    yield from _voice_facts(quality)
    if flagged := _in_order(quality):
        states = Counter(case.status for case in flagged)
        tally = ", ".join(f"{count} {status}" for status, count in states.items())
        advice = "; a flag means it needs listening, not that it is wrong" if states["open"] else ""
        yield Fact("Flagged", f"{counted(len(flagged), 'case')} ({tally}){advice}")
    elif quality.flagged_cases is not None:
        yield Fact("Flagged", "none" if quality.recogniser else "none by the audio checks")


def _voice_facts(quality: QualityView) -> Iterator[Fact]:
    if likeness := quality.likeness:
        how = f"unlike the reference in {likeness.unlike} of" if likeness.unlike else "like the reference in"
        distance, limit = (formatted(amount, _SCORE) for amount in (likeness.distance, likeness.limit))
        figures = f"the main speaker's distance is {distance}, and the limit {limit}"
        yield Fact("Voice", f"{how} {or_unknown(likeness.cases)} case(s); {figures}")
    if natural := quality.naturalness:
        interval = " to ".join(formatted(end, _SCORE) for end in natural.interval)
        score = f"{formatted(natural.score, _SCORE)} of 5" + (f" ({interval})" if interval else "")
        yield Fact("Natural", f"{score}, as predicted by {natural.model}")


def listening_facts(quality: QualityView, roster: Roster | None = None) -> Iterator[Fact]:
    """Who reviewed the flags, what they left unfinished, and how the blind test went."""
    roster = roster or Roster()
    reviewed = {(review.listener, case.case_id) for case in quality.flagged_cases or () for review in case.reviews}
    if reviewers := sorted({roster.name_of(listener) for listener, _ in reviewed}):
        yield Fact("Listening", f"{counted(len(reviewers), 'listener')} reviewed flags: {', '.join(reviewers)}")
    if quality.listening:
        yield from _unfinished_listening(quality.listening, roster)
    for (listener, case_id), note in roster.notes.items():
        if note and (listener, case_id) not in reviewed:  # the others go with their flags
            yield Fact("Listening", f"a note on {case_id} by {roster.name_of(listener)}: {note}")
    if quality.blind_test:
        yield from _blind_test(quality.blind_test, roster)


def _unfinished_listening(state: ListeningView, roster: Roster) -> Iterator[Fact]:
    for reports, fate in ((state.unsigned_defects, "has not signed it"), (state.withdrawn_defects, "took it back")):
        for report in reports:
            name = roster.name_of(report.listener)
            yield Fact("Listening", f"{name} reported a defect in {report.case_id}, and {fate}")
    yield from _named_if_any("yet to review the flags", state.awaited, roster)
    yield from _named_if_any("excused", state.excused, roster)


def _blind_test(test: BlindTestView, roster: Roster) -> Iterator[Fact]:
    tally = test.tally
    if tally is None:
        yield Fact("Listening", f"a blind test against {test.control.arm} was begun, and has no result")
        return
    yield Fact("Listening", tally.summary, tally.result)
    if tally.share is not None:
        share, low, high = (formatted(part, _PERCENT) for part in (tally.share, tally.wilson_low, tally.wilson_high))
        yield Fact("Listening", f"it took {share} of the cases not tied (95% interval {low} to {high})")
    voters = ", ".join(map(roster.name_of, tally.listeners))
    yield Fact("Listening", f"voted on by {voters}; the control's run was {test.control.run_id}")
    yield from _named_if_any("not blind", tally.reviewed_first, roster)
    yield from _named_if_any("votes dropped", tally.dropped.listeners, roster)


def _named_if_any(what: str, listeners: list[str], roster: Roster) -> Iterator[Fact]:
    if listeners:
        yield Fact("Listening", f"{what}: {', '.join(map(roster.name_of, listeners))}")


def flags_of(quality: QualityView, roster: Roster | None = None) -> list[Flag]:
    """The flagged cases: confirmed defects first, and cleared flags last."""
    return [
        Flag(
            case.case_id,
            case.request_id,
            case.status,
            reasons=[str(reason) for reason in case.reasons],
            diff=_short_diff(case.diff),
            reviews=list(_reviews(case, roster or Roster())),
        )
        for case in _in_order(quality)
    ]


def run_flags_on(quality: QualityView, case_id: str | None, phase: str | None) -> list[RunFlagView]:
    """The run's flags that this case has, and that other clips are heard for."""
    flags = quality.run_flags if phase == "warm" else []
    return [flag for flag in flags if case_id in flag.case_ids and case_id not in flag.sample_case_ids]


def _in_order(quality: QualityView) -> list[FlaggedCaseView]:
    return sorted(quality.flagged_cases or (), key=lambda case: _FLAG_ORDER.get(case.status, len(_FLAG_ORDER)))


def _reviews(case: FlaggedCaseView, roster: Roster) -> Iterator[str]:
    notes = {listener: note for (listener, case_id), note in roster.notes.items() if case_id == case.case_id}
    for review in case.reviews:
        note = notes.pop(review.listener, review.note)  # said once, if they reviewed the case twice
        yield f"{review.verdict} by {roster.name_of(review.listener)}" + (f": {note}" if note else "")


def _short_diff(parts: list[DiffPartView]) -> list[DiffStretch]:
    """The changes, with a few words on each side."""
    if all(part.op == "equal" for part in parts):
        return []
    stretches = []
    for place, part in enumerate(parts):
        if part.op == "equal":
            head = _CONTEXT_WORDS if place > 0 else 0
            tail = _CONTEXT_WORDS if place < len(parts) - 1 else 0
            stretches.append(DiffStretch("same", _shortened(part.expected, head, tail)))
        else:
            half = _MOST_CHANGED_WORDS // 2
            stretches.append(DiffStretch("lost", _shortened(part.expected, half, half)))
            stretches.append(DiffStretch("added", _shortened(part.heard, half, half)))
    stretches = [stretch for stretch in stretches if stretch.words]
    if len(stretches) > _MOST_STRETCHES:
        return [*stretches[:_MOST_STRETCHES], DiffStretch("same", "...")]
    return stretches


def _shortened(text: str, head: int, tail: int) -> str:
    """The first `head` and last `tail` words."""
    words, separator = text.split(), " "
    if len(words) == 1 and len(text) > _LONGEST_WORD:
        words, separator = list(text), ""
        head, tail = 2 * head, 2 * tail
    if len(words) > head + tail + 2:
        words = [*words[:head], "...", *words[len(words) - tail :]]
    return separator.join(words)
