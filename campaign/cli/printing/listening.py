"""What `listen` prints: what waits for a listener, where the page is, and how to go on after a stop."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from campaign.assessment.caveats import spelled
from campaign.cli.options import PageAddress
from campaign.cli.output import Output
from campaign.listening.informal import InformalTest
from campaign.listening.session import ListeningSession, SessionOptions, option_for
from campaign.listening.voting import BlindVoting
from campaign.supervisor.registry import run_lock_holder
from campaign.views.terminal.output import Screen


def show_how_to_resume(
    output: Output, session: ListeningSession, folder: Path, options: SessionOptions, http: PageAddress | None
) -> None:
    for line in _unfinished_reviews(session):
        output.warn(line)
    for name in session.waited_for:
        output.warn(session.how_to_excuse(name))
    command = _resume_command(folder, options, http, as_json=output.as_json)
    output.warn(f"stopped, with every answer kept; `{command}` goes on from here")


def _resume_command(folder: Path, options: SessionOptions, http: PageAddress | None, *, as_json: bool) -> str:
    """The command that goes on from here, in any folder. It lacks --restart, which would abandon the new test too."""
    words = ["campaign", "listen", str(folder.absolute())]
    for option, path in {"--runs-dir": options.runs_dir, "--signers": options.signers, "--key": options.key}.items():
        if path:
            words += [option, str(path.absolute())]
    if http:
        words += ["--http", str(http)]
    flags = {"--flags-only": options.flags_only, "--all-clips": options.all_clips, "--json": as_json}
    words += [flag for flag, is_set in flags.items() if is_set]
    people = {"listener": options.listeners, "excuse": options.excused, "drop": options.dropped}
    named = [option_for(option, name) for option, names in people.items() for name in names]
    return " ".join((shlex.join(words), *named))


def _unfinished_reviews(session: ListeningSession) -> Iterator[str]:
    for name, count in session.unsigned.items():
        defects = sum(review.verdict == "confirmed" for review in session.store.unsigned(name).values())
        among = f", among them {defects} defect(s), which block promotion" if defects else ""
        yield f"{name} has {count} verdict(s) to sign{among}"
    if awaited := [name for name in session.store.awaited() if name not in session.unsigned]:
        yield f"the flags are yet to be reviewed by {', '.join(awaited)}"


def show_what_waits(screen: Screen, session: ListeningSession) -> None:
    untranscribed = session.store.quality.asr_status == "not_evaluated"
    advice = "; `campaign transcribe` has not looked for wrong words yet" if untranscribed else ""
    screen.field("Flags", f"{len(session.review.open_flags()) or 'none'} to review{advice}")
    for words in _unfinished_reviews(session):
        screen.field("", words)
    if not session.is_done and session.store.run.assessment["promotion"]["status"] == "rejected":
        screen.field("Note", "this run is already rejected, and no answer can change that")
    if session.voting:
        _show_blind_test(screen, session, session.voting)
    else:
        screen.field("Blind test", f"none, as {session.no_test_because}")


def _show_blind_test(screen: Screen, session: ListeningSession, voting: BlindVoting) -> None:
    test, pairs, answers = voting.test, len(session.store.texts), session.store.answers
    screen.field("Blind test", f"{pairs} pairs, against {test.control.run_id}")
    if test.control.overrides:
        overrides = spelled(test.control.overrides)
        screen.field("", f"that run had overrides, which the assessment will state: {overrides}")
    for name in voting.listeners:
        states = {"handed in": test.handed_in, "excused": answers.excused, "not on the list": answers.off_list}
        remarks = "".join(f", {words}" for words, names in states.items() if name in names)
        screen.field("", f"{name}: {len(test.choices.get(name, ()))} of {pairs}{remarks}")
    for name, choices in test.dropped:
        screen.field("", f"{name}: {len(choices)} vote(s) dropped, which the assessment will state")
    if session.awaits_votes and not voting.listeners:
        screen.field("", "it ends once all who have begun have finished; --listener NAME makes it wait for someone")
    elif session.awaits_votes and test.has_begun:
        screen.field("", "--excuse NAME stops it waiting for someone; --drop NAME leaves a mistyped name's votes out")


def show_address(screen: Screen, session: ListeningSession, url: str) -> None:
    if holder := run_lock_holder():
        screen.field("Note", f"a run is going ({holder}), and a browser on this host counts against its gates")
    if session.is_for_browsing:
        screen.field("Note", "the page plays any clip, and takes a report of a defect, until its listeners finish")
    screen.field("Open", url, wrap=False)
    screen.field("", "Ctrl-C stops, and keeps every answer")


def show_that_nothing_waits(screen: Screen) -> None:
    screen.field("Note", "nothing waits for a listener; to hear any clip and report a defect, add --all-clips")


def show_pairs(screen: Screen, test: InformalTest, url: str) -> None:
    screen.field("Blind", f"{len(test.pairs)} pairs, of {test.run_id} and {test.control_id}")
    screen.field("Open", url, wrap=False)
    screen.field("", "Ctrl-C stops, and counts the answers so far")


def show_preference(output: Output, test: InformalTest) -> None:
    tally = test.tally()
    if output.as_json:
        output.json({"run_id": test.run_id, "control": test.control_id, "tally": tally and tally.model_dump()})
    elif tally:
        for label, words in test.result(tally).items():
            output.out.field(label, words)
