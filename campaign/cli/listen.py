"""`listen`."""

import signal
from argparse import Namespace

from campaign.assessment.caveats import spelled
from campaign.evidence.runs import find_run, whole_run
from campaign.listening.sitting import Options, Sitting, open_sitting
from campaign.listening.web import serve
from campaign.supervisor.registry import run_lock_holder
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal import Screen
from campaign.views.verdict import show_verdict


def listen(arguments: Namespace, out: Screen, err: Screen) -> int:
    folder = whole_run(find_run(arguments.run, arguments.runs_dir))
    options = Options(
        runs_dir=arguments.runs_dir,
        signers=arguments.signers,
        key=arguments.key,
        listeners=arguments.listener,
        excused=arguments.excuse,
        flags_only=arguments.flags_only,
        restart=arguments.restart,
    )
    news = err if arguments.json else out
    with open_sitting(folder, options) as sitting:
        _tell_what_waits(sitting, news)
        if not sitting.is_done:
            _serve(sitting, arguments.http, news)
    assessment = sitting.docket.run.assessment
    if arguments.json:
        out.write(pretty_json(assessment))
    elif sitting.is_done:
        out.line()
        show_verdict(out, assessment, folder)
    if sitting.is_done:
        return 0
    for words in _unsigned(sitting):
        err.line(f"campaign: {words}")
    err.line(f"campaign: stopped, with every answer kept; `campaign listen {folder.name}` goes on from here")
    return EXIT_CODES["interrupted"]


def _unsigned(sitting: Sitting) -> list[str]:
    return [f"{name} has {count} verdict(s) that count only once signed" for name, count in sitting.unsigned.items()]


def _tell_what_waits(sitting: Sitting, news: Screen) -> None:
    untranscribed = sitting.docket.quality.asr_status == "not_evaluated"
    advice = "; `campaign transcribe` has not looked for wrong words yet" if untranscribed else ""
    news.field("Flags", f"{sitting.open_flags or 'none'} to review{advice}")
    for words in _unsigned(sitting):
        news.field("", words)
    if not sitting.is_done and sitting.docket.run.assessment["promotion"]["status"] == "rejected":
        news.field("Note", "this run is already rejected, and no answer can change that")
    if not sitting.panel:
        news.field("Blind test", f"none, as {sitting.no_test_because}")
        return
    test, pairs = sitting.panel.test, len(sitting.docket.texts)
    news.field("Blind test", f"{pairs} pairs, against {test.control.run_id}")
    if test.control.overrides:
        news.field("", f"that run had overrides, which the assessment will state: {spelled(test.control.overrides)}")
    for name, choices in test.choices.items():
        news.field("", f"{name}: {len(choices)} of {pairs}{', excused' if name in test.excused else ''}")
    if sitting.awaits_votes and not test.choices:
        news.field("", "it ends once all who have begun have finished; --listener NAME makes it wait for someone")
    elif sitting.awaits_votes and any(map(sitting.panel.has_finished, test.choices)):
        news.field("", "--excuse NAME stops it waiting for someone")


def _serve(sitting: Sitting, address: tuple[str, int], news: Screen) -> None:
    def announce(url: str) -> None:
        if holder := run_lock_holder():
            news.field("Note", f"a run is going ({holder}), and a browser on this host counts against its gates")
        news.field("Open", url, wrap=False)
        news.field("", "listeners' names are published with the run; Ctrl-C stops, and keeps every answer")

    # The server raises the signal that stopped it again, once it has closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        serve(sitting, address, announce)
    except KeyboardInterrupt:
        news.line()
