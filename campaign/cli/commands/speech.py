"""Check the speech: `transcribe` and `listen`."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from campaign.cli.options import (
    RUNS_DIR,
    JsonOption,
    KeyOption,
    PageAddress,
    RunArgument,
    RunsDirOption,
    SignersOption,
    complete_runs,
    parse_address,
    require_at_most_one,
)
from campaign.cli.output import Output
from campaign.cli.process import importing
from campaign.support.errors import HostBusy
from campaign.support.outcomes import EXIT_CODES

if TYPE_CHECKING:
    from campaign.listening.session import SessionOptions

_ANY_LOCAL_PORT = PageAddress("127.0.0.1", 0)
_RECORDINGS = (".wav", ".flac", ".ogg", ".mp3")


def transcribe(
    run: Annotated[
        str,
        Argument(metavar="RUN", help="A run's folder or id; an arm's name; or latest.", autocompletion=complete_runs),
    ],
    *,
    model: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="owner/name or owner/name@revision on Hugging Face, a folder, or an endpoint's name for a model. "
            "Default: the arm's, or openai/whisper-base (-small for South Asian scripts).",
        ),
    ] = None,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible server, like http://127.0.0.1:8000/v1.")
    ] = None,
    local: Annotated[
        bool, Option("--local", help="Use faster-whisper here, though the arm names an endpoint.")
    ] = False,
    api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds the endpoint's key.")
    ] = None,
    reference: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A recording, or a run, that says who should speak. "
            "If the arm has a voice.reference, where that is now.",
        ),
    ] = None,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Check that a run said the words in one voice, and sign the result.

    --json prints the new assessment.

    Exit status: 0, whatever it flagged; 5 if interrupted.
    """
    with importing():
        from campaign.cli.printing.transcription import show_progress
        from campaign.evidence.runs import find_run, whole_run
        from campaign.listening.answer_store import record_saved_defects
        from campaign.quality.transcription.choice import RecogniserOverrides
        from campaign.quality.transcription.transcribe import transcribe_run
        from campaign.supervisor.recovery import recover_all
        from campaign.supervisor.registry import run_lock
        from campaign.views.terminal.verdict import show_verdict

    require_at_most_one({"--endpoint": endpoint, "--local": local})
    output = Output(as_json)
    for recovery in recover_all(runs_dir):
        if recovery.status != "running":
            output.err.line(recovery.message)
    folder = whole_run(find_run(run, runs_dir))
    record_saved_defects(folder, signers=signers, key=key)
    if model and not endpoint and (model.startswith(".") or os.path.isdir(model)):
        model = os.path.abspath(model)
    is_recording = reference and (os.path.isfile(reference) or reference.lower().endswith(_RECORDINGS))
    speaker = reference and (Path(reference) if is_recording else find_run(reference, runs_dir))
    recogniser = RecogniserOverrides(model, endpoint, api_key_env, local)
    try:
        with run_lock(f"{folder.name}, being transcribed"), show_progress(output.err) as on_clip:
            assessment = transcribe_run(
                folder,
                recogniser,
                signers=signers,
                key=key,
                tell=output.err.line,
                on_clip=on_clip,
                reference=speaker or None,
            )
    except HostBusy as busy:
        fact, _, _advice = str(busy).rpartition("; ")
        raise HostBusy(f"{fact}; transcribe when it has ended") from None
    if as_json:
        output.json(assessment)
    else:
        show_verdict(output.out, assessment, folder)
    return 0


def listen(
    run: RunArgument,
    *,
    listeners: Annotated[
        list[str] | None,
        Option(
            "--listener",
            metavar="NAME",
            help="Wait for this listener's votes, and for their verdict on every flag. May be repeated, and is "
            "remembered. Once the test is over and every flag is settled, it needs --all-clips.",
        ),
    ] = None,
    excused: Annotated[
        list[str] | None,
        Option(
            "--excuse",
            metavar="NAME",
            help="Stop waiting for this listener. Their votes still count, and their saved defects are signed.",
        ),
    ] = None,
    dropped: Annotated[
        list[str] | None,
        Option(
            "--drop",
            metavar="NAME",
            help="The same, but leave the name's votes out, which the assessment states. For a mistyped name.",
        ),
    ] = None,
    control: Annotated[
        str | None,
        Option(
            metavar="RUN",
            autocompletion=complete_runs,
            help="Instead, compare the run blind with this other run of its corpus. Nothing is signed or stored, "
            "and --json prints the tally.",
        ),
    ] = None,
    flags_only: Annotated[
        bool, Option("--flags-only", help="Leave the blind test for later, and exit at once if no flag waits.")
    ] = False,
    restart: Annotated[
        bool,
        Option(
            "--restart",
            help="Abandon an unfinished blind test, which the assessment states. Defects heard in it still count.",
        ),
    ] = False,
    all_clips: Annotated[
        bool,
        Option(
            "--all-clips",
            help="Serve the page even after every flag is settled, to hear any clip and report a defect in it.",
        ),
    ] = False,
    http: Annotated[
        PageAddress | None,
        Option(
            parser=parse_address,
            metavar="[HOST:]PORT",
            help="Where to serve the page. Default: a free port on 127.0.0.1.",
        ),
    ] = None,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Review a run's clips by ear, and hold its blind test against the control.

    --json prints the newest assessment at the end, and the page's address goes to stderr.

    Exit status: 0 once nothing waits for a listener, whatever the verdict; 2 if the run or its control does not verify,
    a later verdict has overturned this copy, or another `listen` is serving the run; 5 if it was stopped earlier, when
    it prints the command that goes on from there.
    """
    with importing():
        from campaign.cli.printing import listening as printing
        from campaign.evidence.runs import find_run, whole_run
        from campaign.listening.session import SessionOptions, open_session
        from campaign.listening.web import serve
        from campaign.views.terminal.verdict import show_verdict

    options = SessionOptions(
        runs_dir=runs_dir,
        signers=signers,
        key=key,
        listeners=listeners or (),
        excused=excused or (),
        dropped=dropped or (),
        flags_only=flags_only,
        all_clips=all_clips,
        restart=restart,
    )
    output = Output(as_json)
    folder = whole_run(find_run(run, runs_dir))
    if control:
        for_a_test = {"--listener": listeners, "--excuse": excused, "--drop": dropped, "--restart": restart}
        for option, value in (for_a_test | {"--flags-only": flags_only, "--all-clips": all_clips}).items():
            require_at_most_one({"--control": control, option: value})
        return _compare_blind(output, folder, whole_run(find_run(control, runs_dir)), options, http or _ANY_LOCAL_PORT)
    with open_session(folder, options) as session:
        printing.show_what_waits(output.text, session)
        if session.is_for_browsing or not session.is_done:
            # The server raises the signal that stopped it again, once it has closed.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                serve(session, http or _ANY_LOCAL_PORT, lambda url: printing.show_address(output.text, session, url))
            except KeyboardInterrupt:
                output.text.line()
        elif session.store.recordings.playable:
            printing.show_that_nothing_waits(output.text)
    assessment = session.store.run.assessment
    if as_json:
        output.json(assessment)
    elif session.is_done:
        output.out.line()
        show_verdict(output.out, assessment, folder)
    if session.is_done:
        return 0
    printing.show_how_to_resume(output, session, folder, options, http)
    return EXIT_CODES["interrupted"]


def _compare_blind(output: Output, folder: Path, control: Path, options: "SessionOptions", http: PageAddress) -> int:
    with importing():
        from campaign.cli.printing import listening as printing
        from campaign.listening.informal import InformalTest, informal_app
        from campaign.listening.web import serve_until

    test = InformalTest(folder, control, signers=options.signers, key=options.key)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve_until(test.may_close, informal_app(test), http, lambda url: printing.show_pairs(output.text, test, url))
    printing.show_preference(output, test)
    return 0 if test.is_over else EXIT_CODES["interrupted"]
