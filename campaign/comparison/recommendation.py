"""Which arm to use, from any set of runs. Pure.

Only a promotable arm is recommended. The answer waits for a pending arm while no arm is promotable, or while the
pending one speaks better, has not been heard at all, or awaits its blind test.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from campaign.comparison.choice import Rival, best_at, choose, listed, names_of, speaks_better
from campaign.comparison.compare import configurations
from campaign.comparison.measures import NATURALNESS, quiet
from campaign.comparison.qualification import WAITING, Candidate, Recommendation, Ruling, Standing
from campaign.comparison.standing import distance_of, standing_of
from campaign.corpora.languages import knows_languages, language_code, language_name
from campaign.custody.verified import VerifiedRun
from campaign.support.validation import first_few

_MOST_NAMED = 3
_WAITS_FOR: dict[Standing, str] = {
    "needs_listener": "a listener",
    "needs_checks": "the checks of its speech",
    "needs_quiet_host": "a quiet host",
    "unfinished": "a whole run",
}


class _Entry(NamedTuple):
    rival: Rival
    runs: Sequence[VerifiedRun]
    deciding: VerifiedRun | None  # the run that `ruling` is about
    ruling: Ruling

    @property
    def is_in_the_running(self) -> bool:
        return self.ruling.standing in ("promotable", *WAITING)

    @property
    def can_be_ranked(self) -> bool:
        return self.is_in_the_running and bool(self.rival.runs) and self.ruling.standing != "needs_checks"

    @property
    def awaits_votes(self) -> bool:
        """Whether its policy asks for a blind test that is still to be held, and which outranks every figure."""
        if self.ruling.standing != "needs_listener":
            return False
        return bool(self.runs[-1].evidence.arm.parsed().promotion.control) and not self.rival.quality(
            "blind_test", "tally"
        )

    @property
    def waits_for(self) -> str:
        return _WAITS_FOR[self.ruling.standing]


class _Answer(NamedTuple):
    ahead: _Entry | None
    awaited: list[_Entry]
    reason: str


def recommend(
    runs: Sequence[VerifiedRun],
    *,
    rulings: Mapping[str, Ruling] | None = None,
    absent: Mapping[str, Ruling] | None = None,
) -> Recommendation:
    """Recommends an arm, or says what the answer waits for, or why there is none.

    `rulings`, by run id, take the place of what those runs signed. `absent`, by name, are the arms with no run.
    Arms of different languages are no rivals: the answer is for the first language that has a hope.
    """
    groups = configurations([run for run in runs if not run.evidence.runtime.sizing])
    entries = [_entry(name, group, rulings or {}) for name, group in groups.items()]
    entries += [_Entry(Rival(name, []), [], None, ruling) for name, ruling in (absent or {}).items()]
    fields = _by_language(entries)
    answers = {language: _answer(field) for language, field in fields.items()}
    language = next((each for each, answer in answers.items() if answer.ahead or answer.awaited), next(iter(answers)))
    ahead, awaited, reason = answer = answers.pop(language)
    notes = [f"for {other}, {each.reason}" for other, each in answers.items()]
    candidates = [_candidate(entry, field) for field in fields.values() for entry in field]
    name = ahead.rival.name if ahead else None
    return Recommendation(
        status="waiting" if awaited else "recommended" if ahead else "none",
        arm=None if awaited else name,
        leading=name if awaited else None,
        run_id=_id(ahead.deciding) if ahead else None,
        awaited=[entry.rival.name for entry in awaited],
        headline=_headline(answer),
        reason=f"For {language}, {reason}." if answers else f"{reason}.",
        notes=[*notes, *_notes(answer, fields[language])],
        candidates=sorted(candidates, key=lambda each: (each.arm != name, distance_of(each.standing))),
    )


def _id(run: VerifiedRun | None) -> str | None:
    return run.evidence.runtime.run_id if run else None


def _entry(name: str, runs: Sequence[VerifiedRun], rulings: Mapping[str, Ruling]) -> _Entry:
    """A configuration stands where its best run does, unless any of them was rejected."""
    ruled = [(run, rulings.get(run.evidence.runtime.run_id) or standing_of(run)) for run in reversed(runs)]
    deciding, ruling = min(ruled, key=lambda pair: (pair[1].standing != "rejected", distance_of(pair[1].standing)))
    complete = [run for run in runs if run.assessment["outcome"] == "complete"]
    return _Entry(Rival(name, complete), runs, deciding, ruling)


def _by_language(entries: list[_Entry]) -> dict[str, list[_Entry]]:
    """The arms by the languages of their corpora. One that names none goes with the first that does."""
    labels = [{case.language for run in entry.runs[:1] for case in run.evidence.corpus} for entry in entries]
    if all(each == labels[0] for each in labels):  # as is usual; the names of languages are slow to load
        return {"": entries}
    spoken = [_languages_of(set(filter(None, each))) for each in labels]
    usual = next(filter(None, spoken), "")
    fields: dict[str, list[_Entry]] = {usual: []}
    for entry, languages in zip(entries, spoken, strict=True):
        fields.setdefault(languages or usual, []).append(entry)
    return fields


def _languages_of(labels: set[str]) -> str:
    if knows_languages():
        labels = {language_name(code) if (code := language_code(label)) else label for label in labels}
    return listed(sorted(labels)) if labels else ""


def _answer(field: list[_Entry]) -> _Answer:
    ready = [entry for entry in field if entry.ruling.standing == "promotable"]
    waiting = [entry for entry in field if entry.ruling.standing in WAITING]
    unheard = [entry for entry in waiting if not entry.can_be_ranked]
    hopefuls = [entry for entry in waiting if entry.can_be_ranked]
    if ready:
        best, _ = choose([entry.rival for entry in ready])
        hopefuls = [entry for entry in hopefuls if speaks_better(entry.rival, best)]
    if not (by_rival := {entry.rival: entry for entry in (*ready, *hopefuls)}):
        return _Answer(None, unheard, _each_reason(unheard or field) or "there is no run to judge")
    chosen, why = choose(list(by_rival))
    ahead = by_rival[chosen]
    awaited = [ahead] if ahead in hopefuls else []
    awaited += [entry for entry in waiting if entry is not ahead and (entry in unheard or entry.awaits_votes)]
    return _Answer(ahead, awaited, why or _why_alone(ahead, field))


def _each_reason(entries: list[_Entry]) -> str:
    """What holds the arms back, without the advice. Those with one reason are named together."""
    names = defaultdict(list)
    for entry in entries:
        names[entry.ruling.fact].append(entry.rival.name)
    reasons = [f"{first_few(arms, _MOST_NAMED)}: {fact}" for fact, arms in names.items()]
    if left_out := sum(map(len, list(names.values())[_MOST_NAMED:])):
        reasons[_MOST_NAMED:] = [f"and {left_out} more for other reasons"]
    return "; ".join(reasons)


def _why_alone(entry: _Entry, field: list[_Entry]) -> str:
    name, others = entry.rival.name, [other for other in field if other is not entry]
    if entry.ruling.standing != "promotable":
        return _each_reason([entry]) if not others else f"{name} is the only arm that is near to qualifying"
    if not others:
        return f"{name} meets every requirement"
    so_far = " so far" * any(other.is_in_the_running for other in others)
    return f"{name} is the only arm that meets its requirements{so_far}"


def _headline(answer: _Answer) -> str:
    if not answer.awaited:
        return f"Use {answer.ahead.rival.name}" if answer.ahead else "No arm qualifies"
    first = answer.awaited[0]
    if first is answer.ahead:
        return f"Probably {first.rival.name}, which waits for {first.waits_for}"
    return f"No answer yet: {first.rival.name} waits for {first.waits_for}"


def _notes(answer: _Answer, field: list[_Entry]) -> Iterator[str]:
    """What could change the answer, or was left out of it."""
    if not (ahead := answer.ahead):
        if len(unheard := [entry.rival for entry in answer.awaited if entry.rival.runs]) > 1:
            yield f"before any speech is checked, {choose(unheard)[1]}"
        return
    ranked = [entry.rival for entry in field if entry.can_be_ranked]
    attempts = (ahead.deciding.evidence.runtime.earlier_attempts if ahead.deciding else None) or ()
    if rejected := [each for each in attempts if each.promotion == "rejected" and not each.differences]:
        yield f"exactly {ahead.rival.name}'s configuration was rejected before, in {rejected[-1].run_id}"
    if len(ranked) < 2:
        return
    best, _ = choose(ranked)
    for entry in field:
        if entry.rival is best and entry is not ahead and entry.ruling.standing in WAITING:
            yield f"{best.name} waits for {entry.waits_for}, and would be chosen if it became promotable"
    if len({rival.corpus_sha256 for rival in ranked}) > 1:
        yield "arms that spoke different texts were not compared in errors or latency; give them all one corpus"
    if busy := [rival for rival in ranked if not quiet(rival.runs)]:
        yield f"latency was not compared for {names_of(busy)}, as the host was busy"
    if unscored := [rival for rival in ranked if rival.figures[NATURALNESS.key] is None]:
        yield f"naturalness was not measured for {names_of(unscored)}"
    if len(unscored) < len(ranked) and not ahead.rival.quality("blind_test", "tally"):
        yield "naturalness is a model's prediction; only a blind test names a signed winner"


def _candidate(entry: _Entry, field: list[_Entry]) -> Candidate:
    rivals = [other.rival for other in field if other.can_be_ranked]
    return Candidate(
        arm=entry.rival.name,
        run_id=_id(entry.deciding),
        run_ids=[run.evidence.runtime.run_id for run in entry.runs],
        status=entry.deciding.assessment["promotion"]["status"] if entry.deciding else None,
        standing=entry.ruling.standing,
        reason=entry.ruling.reason,
        best_at=best_at(entry.rival, rivals) if entry.can_be_ranked else [],
        figures=entry.rival.figures if entry.rival.runs else {},
    )
