"""`listen`."""

import shlex
import signal
from collections.abc import Iterator
from pathlib import Path

from campaign.assessment.caveats import spelled
from campaign.cli.options import Address
from campaign.cli.output import Output
from campaign.listening.panel import Panel
from campaign.listening.sitting import Options, Sitting, open_sitting, option_for
from campaign.listening.web import serve
from campaign.supervisor.registry import run_lock_holder
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal.output import Screen
from campaign.views.terminal.verdict import show_verdict


def hold_listening(folder: Path, options: Options, http: Address | None, output: Output) -> int:
    out, err, news = output.out, output.err, output.text
    with open_sitting(folder, options) as sitting:
        _tell_what_waits(sitting, news)
        if sitting.is_for_browsing or not sitting.is_done:
            _serve(sitting, http or ("127.0.0.1", 0), news)
        elif sitting.store.recordings.playable:
            news.field("Note", "nothing waits for a listener; to hear any clip and report a defect, add --all-clips")
    assessment = sitting.store.run.assessment
    if output.as_json:
        out.write(pretty_json(assessment))
    elif sitting.is_done:
        out.line()
        show_verdict(out, assessment, folder)
    if sitting.is_done:
        return 0
    for words in (*_unfinished(sitting), *map(sitting.how_to_excuse, sitting.waited_for)):
        err.line(f"campaign: {words}")
    command = _resume_command(folder, options, http, as_json=output.as_json)
    err.line(f"campaign: stopped, with every answer kept; `{command}` goes on from here")
    return EXIT_CODES["interrupted"]


def _resume_command(folder: Path, options: Options, http: Address | None, *, as_json: bool) -> str:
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


def _unfinished(sitting: Sitting) -> Iterator[str]:
    for name, count in sitting.unsigned.items():
        defects = sum(review.verdict == "confirmed" for review in sitting.store.unsigned(name).values())
        among = f", among them {defects} defect(s), which block promotion" if defects else ""
        yield f"{name} has {count} verdict(s) to sign{among}"
    if awaited := [name for name in sitting.store.awaited() if name not in sitting.unsigned]:
        yield f"the flags are yet to be reviewed by {', '.join(awaited)}"


def _tell_what_waits(sitting: Sitting, news: Screen) -> None:
    untranscribed = sitting.store.quality.asr_status == "not_evaluated"
    advice = "; `campaign transcribe` has not looked for wrong words yet" if untranscribed else ""
    news.field("Flags", f"{len(sitting.review.open_flags()) or 'none'} to review{advice}")
    for words in _unfinished(sitting):
        news.field("", words)
    if not sitting.is_done and sitting.store.run.assessment["promotion"]["status"] == "rejected":
        news.field("Note", "this run is already rejected, and no answer can change that")
    if sitting.panel:
        _tell_of_the_test(sitting, sitting.panel, news)
    else:
        news.field("Blind test", f"none, as {sitting.no_test_because}")


def _tell_of_the_test(sitting: Sitting, panel: Panel, news: Screen) -> None:
    test, pairs, progress = panel.test, len(sitting.store.texts), sitting.store.progress
    news.field("Blind test", f"{pairs} pairs, against {test.control.run_id}")
    if test.control.overrides:
        news.field("", f"that run had overrides, which the assessment will state: {spelled(test.control.overrides)}")
    for name in panel.listeners:
        states = {"handed in": test.handed_in, "excused": progress.excused, "not on the list": progress.off_list}
        remarks = "".join(f", {words}" for words, names in states.items() if name in names)
        news.field("", f"{name}: {len(test.choices.get(name, ()))} of {pairs}{remarks}")
    for name, choices in test.dropped:
        news.field("", f"{name}: {len(choices)} vote(s) dropped, which the assessment will state")
    if sitting.awaits_votes and not panel.listeners:
        news.field("", "it ends once all who have begun have finished; --listener NAME makes it wait for someone")
    elif sitting.awaits_votes and test.has_begun:
        news.field("", "--excuse NAME stops it waiting for someone; --drop NAME leaves a mistyped name's votes out")


def _serve(sitting: Sitting, address: tuple[str, int], news: Screen) -> None:
    def announce(url: str) -> None:
        if holder := run_lock_holder():
            news.field("Note", f"a run is going ({holder}), and a browser on this host counts against its gates")
        if sitting.is_for_browsing:
            news.field("Note", "the page plays any clip, and takes a report of a defect, until its listeners finish")
        news.field("Open", url, wrap=False)
        news.field("", "Ctrl-C stops, and keeps every answer")

    # The server raises the signal that stopped it again, once it has closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        serve(sitting, address, announce)
    except KeyboardInterrupt:
        news.line()
