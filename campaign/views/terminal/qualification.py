"""A qualification on a terminal: the answer, the arms, what to read with it, and what to do next."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from campaign.comparison.measures import ERRORS, GPU_MEMORY, MEMORY, NATURALNESS, START
from campaign.comparison.qualification import Candidate, Qualification, Recommendation
from campaign.comparison.upgrade import Upgrade
from campaign.evidence.runs import load_assessment
from campaign.support.files import from_here
from campaign.views.model.advice import caveats_of, not_judged
from campaign.views.model.assessment import view_of
from campaign.views.terminal.output import Screen
from campaign.views.text import Fact

_MOST_CHANGES = 8
_STYLES = {"recommended": "green", "waiting": "yellow", "none": "red"}
_COLUMNS = {"naturalness": NATURALNESS, "errors": ERRORS, "latency": START, "memory": MEMORY, "GPU": GPU_MEMORY}


def show_answer(screen: Screen, answer: Recommendation) -> None:
    screen.paragraph(answer.headline, style=_STYLES[answer.status])
    screen.paragraph(answer.reason)
    screen.line()
    _show_candidates(screen, answer.candidates)
    screen.line()


def show_qualification(screen: Screen, result: Qualification, *, command: str) -> None:
    """`command` is how to refer to the command that carries on."""
    answer = result.recommendation
    show_answer(screen, answer)
    for upgrade in result.upgrades:
        _show_upgrade(screen, upgrade)
    folders = {arm.run_id: from_here(arm.run) for arm in result.arms if arm.run}
    screen.facts(_obstacles(answer))
    screen.facts(Fact("Note", note) for note in answer.notes)
    if folder := folders.get(answer.run_id):
        screen.facts(_limits_of(folder))
    if kept := [arm.arm for arm in result.arms if arm.reused]:
        screen.field("Kept", f"the earlier run of {', '.join(kept)}; --again measures anew")
    screen.facts(Fact("Next", words) for words in _next_steps(answer, folders, command))
    if result.report:
        screen.field("Report", from_here(result.report), wrap=False)


def _show_upgrade(screen: Screen, upgrade: Upgrade) -> None:
    screen.paragraph(f"{upgrade.arm}: {upgrade.headline.lower()}, {upgrade.baseline_run_id}", style="bold")
    changes = [change.words for change in upgrade.changes] or ["nothing that the fingerprint covers"]
    for position, words in enumerate(changes[:_MOST_CHANGES]):
        screen.field("" if position else "Changed", words, mark="- ")
    if len(changes) > _MOST_CHANGES:
        screen.field("", f"{len(changes) - _MOST_CHANGES} more, in the report", mark="- ")
    screen.facts(Fact(effect.topic.title(), effect.words, effect.status) for effect in upgrade.effects)
    if upgrade.repeats:
        screen.field("Repeats", upgrade.repeats)
    screen.line()


def _show_candidates(screen: Screen, candidates: list[Candidate]) -> None:
    """A row for each. A column that no arm has a value for is left out."""
    header = ["Arm", "status", *_COLUMNS, "best at"]
    rows = [
        [
            each.arm,
            each.standing.replace("_", " "),
            *("-" if (figure := each.figures.get(m.key)) is None else m.show(figure) for m in _COLUMNS.values()),
            ", ".join(each.best_at) or "-",
        ]
        for each in candidates
    ]
    used = [column for column in range(len(header)) if any(row[column] != "-" for row in rows)]
    screen.table([header[column] for column in used], ([row[column] for column in used] for row in rows))


def _obstacles(answer: Recommendation) -> Iterator[Fact]:
    """What holds each arm back, where the reason above has not said all of it."""
    for each in answer.candidates:
        fact, _, advice = (each.reason or "").partition("; ")
        if each.standing == "needs_listener":  # the next step has the command
            advice = ""
        if fact not in answer.reason:
            yield Fact("Because", f"{each.arm}: {'; '.join(filter(None, (fact, advice)))}")
        elif advice:
            yield Fact("To mend", f"{each.arm}: {advice}")


def _limits_of(folder: Path) -> Iterator[Fact]:
    """What the leading arm's verdict leaves out. Each entry is whole, as most are about a small part of their topic."""
    assessment = view_of(load_assessment(folder))
    caveats = (words for words in caveats_of(assessment) if not words.startswith("this configuration had"))
    yield from (Fact("Caveat", words) for words in caveats)
    yield from (Fact("Not judged", entry) for entry in not_judged(assessment))


def _next_steps(answer: Recommendation, folders: dict[str | None, Path], command: str) -> Iterator[str]:
    if answer.arm:
        yield f"`campaign export {shlex.quote(str(folders[answer.run_id]))} --output service` writes its unit"
    awaited = [each for each in answer.candidates if each.arm in answer.awaited]
    for each in awaited:
        if each.standing == "needs_listener":
            yield f"`campaign listen {shlex.quote(str(folders[each.run_id]))}`, and then {command} decides"
        elif each.run_id:
            yield from _listening_meanwhile(each.arm, folders[each.run_id])
    if any(each.standing == "needs_quiet_host" for each in awaited):
        yield f"close other programs, and {command} runs only what is undecided"
    elif any(each.standing != "needs_listener" for each in awaited):
        yield f"{command} carries on from here"


def _listening_meanwhile(arm: str, folder: Path) -> Iterator[str]:
    """What a run needs of a listener, while its arm waits for something else as well."""
    promotion = load_assessment(folder)["promotion"]
    needs = promotion.get("needs") or ()
    blockers = (blocker for need, blocker in zip(needs, promotion["blockers"], strict=False) if need == "listener")
    if facts := " and ".join(blocker.partition("; ")[0] for blocker in blockers):
        listen = f"`campaign listen {shlex.quote(str(folder))}`"
        if {"quiet_host", "run"}.isdisjoint(needs):
            yield f"{arm}: {facts}; run {listen}"
        else:
            yield f"{arm}: {facts}; {listen} may find a defect now, but a new run needs a listener of its own"
