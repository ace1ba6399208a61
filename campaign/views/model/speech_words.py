"""What is known of the speech itself, in words: error rates, flags with their diffs, and what listeners said."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from campaign.views.model.loose import Loose
from campaign.views.model.phrases import Fact, Table, counted

_CONTEXT_WORDS, _MOST_CHANGED_WORDS, _MOST_RUNS = 4, 30, 40
_LONGEST_WORD = 40  # a language written without spaces is one long word
_ORDER = {"confirmed": 0, "open": 1}
DIFF_LEGEND = "[-not heard-] {+heard instead+}"
_MARKS = {"same": "{}", "lost": "[-{}-]", "added": "{{+{}+}}"}


class Run(NamedTuple):
    """A stretch of a diff."""

    kind: str  # same, lost or added
    words: str


class Flag(NamedTuple):
    case_id: str
    request_id: str
    status: str
    reasons: list[str]
    diff: list[Run]  # none where the transcript is the text
    reviews: list[str]

    @property
    def marked_diff(self) -> str:
        return " ".join(_MARKS[run.kind].format(run.words) for run in self.diff)


def error_table(assessment: Loose) -> Table | None:
    rates = assessment["independent_quality"]["error_rates"]
    if not rates["overall"]["cases"].number:
        return None
    unit, categories = rates["overall"]["unit"].text, rates["by_category"].items()
    rows = [
        [
            name + (f" ({rate['unit']})" if unit == "mixed" and rate["unit"].text != "word" else ""),
            str(rate["cases"]),
            *(rate[kind].formatted("{:.1%}") for kind in ("plain", "normalised")),
        ]
        for name, rate in (*(categories if len(categories) > 1 else ()), ("all", rates["overall"]))
    ]
    return Table([f"{'Character' if unit == 'character' else 'Word'} error rate", "cases", "plain", "normalised"], rows)


def speech_of(assessment: Loose) -> Iterator[Fact]:
    quality = assessment["independent_quality"]
    if is_transcribed := quality["recogniser"].value is not None:
        partly = "; it has not heard every case" if quality["asr_status"].text == "partial" else ""
        yield Fact("Heard by", _recogniser(quality["recogniser"]) + partly)
    for earlier in quality["earlier_transcriptions"]:
        rate = earlier["error_rate"]["normalised"].formatted("{:.1%}")
        yield Fact("Heard by", f"earlier, {_recogniser(earlier['recogniser'])}: {rate} normalised")
    if flags := flags_of(assessment):
        states = Counter(flag.status for flag in flags)
        tally = ", ".join(f"{count} {status}" for status, count in states.items())
        advice = "; a flag means it needs listening, not that it is wrong" if states["open"] else ""
        yield Fact("Flagged", f"{counted(len(flags), 'case')} ({tally}){advice}")
    elif quality["flagged_cases"].value == []:
        yield Fact("Flagged", "none" if is_transcribed else "none by the audio checks")


def _recogniser(recogniser: Loose) -> str:
    return recogniser["model"].text or recogniser["name"].text or "an unnamed recogniser"


def listening_of(assessment: Loose) -> Iterator[Fact]:
    quality = assessment["independent_quality"]
    reviewers = {str(review["listener"]) for case in quality["flagged_cases"] for review in case["reviews"]}
    if reviewers:
        yield Fact("Listening", f"{counted(len(reviewers), 'listener')} reviewed flags: {', '.join(sorted(reviewers))}")
    yield from _unfinished_listening(quality["listening"])
    for note in quality["notes"]:  # only `with_names` adds these
        yield Fact("Listening", f"a note on {note['case_id']} by {note['listener']}: {note['note']}")
    test = quality["blind_test"]
    if (tally := test["tally"]).value is not None:
        yield Fact("Listening", str(tally["summary"]), str(tally["result"]))
        if tally["share"].number is not None:
            share, low, high = (tally[key].formatted("{:.1%}") for key in ("share", "wilson_low", "wilson_high"))
            yield Fact("Listening", f"it took {share} of the cases not tied (95% interval {low} to {high})")
        who = ", ".join(map(str, tally["listeners"]))
        yield Fact("Listening", f"voted on by {who}; the control's run was {test['control']['run_id']}")
        yield from _named_if_any("not blind", tally["reviewed_first"])
        yield from _named_if_any("votes dropped", tally["dropped"]["listeners"])
    elif test.value is not None:
        yield Fact("Listening", f"a blind test against {test['control']['arm']} was begun, and has no result")


def _unfinished_listening(state: Loose) -> Iterator[Fact]:
    for key, fate in (("unsigned_defects", "has not signed it"), ("withdrawn_defects", "took it back")):
        for report in state[key]:
            yield Fact("Listening", f"{report['listener']} reported a defect in {report['case_id']}, and {fate}")
    yield from _named_if_any("yet to review the flags", state["awaited"])
    yield from _named_if_any("excused", state["excused"])


def _named_if_any(what: str, listeners: Loose) -> Iterator[Fact]:
    if names := ", ".join(map(str, listeners)):
        yield Fact("Listening", f"{what}: {names}")


def flags_of(assessment: Loose) -> list[Flag]:
    """Confirmed defects first, and cleared flags last."""
    flags = [
        Flag(
            str(case["case_id"]),
            str(case["request_id"]),
            case["status"].text or "open",
            [reason["message"].text or reason["kind"].text or str(reason) for reason in case["reasons"]],
            _diff(list(case["diff"])),
            [
                f"{review['verdict']} by {review['listener']}" + (f": {note}" if (note := review["note"].text) else "")
                for review in case["reviews"]
            ],
        )
        for case in assessment["independent_quality"]["flagged_cases"]
    ]
    return sorted(flags, key=lambda flag: _ORDER.get(flag.status, len(_ORDER)))


def _diff(parts: list[Loose]) -> list[Run]:
    """The changes, with a few words on each side."""
    if all(part["op"].text == "equal" for part in parts):
        return []
    runs = []
    for place, part in enumerate(parts):
        expected, heard = part["expected"].text or "", part["heard"].text or ""
        if part["op"].text == "equal":
            head, tail = (_CONTEXT_WORDS * has_neighbour for has_neighbour in (place > 0, place < len(parts) - 1))
            runs.append(Run("same", _shortened(expected, head, tail)))
        else:
            half = _MOST_CHANGED_WORDS // 2
            runs += [Run("lost", _shortened(expected, half, half)), Run("added", _shortened(heard, half, half))]
    runs = [run for run in runs if run.words]
    return runs if len(runs) <= _MOST_RUNS else [*runs[:_MOST_RUNS], Run("same", "...")]


def _shortened(text: str, head: int, tail: int) -> str:
    words, between = text.split(), " "
    if len(words) == 1 and len(text) > _LONGEST_WORD:
        words, between, head, tail = list(text), "", 2 * head, 2 * tail
    if len(words) > head + tail + 2:
        words = [*words[:head], "...", *words[len(words) - tail :]]
    return between.join(words)
