"""Transcribing at the end of a run, where its arm asks for that.

It has a process of its own: the supervisor's signals end nothing by now, and the model's memory must be given back.
"""

import json
import select
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from campaign.arms.resolve import ResolvedArm
from campaign.evidence import records
from campaign.evidence.records import Ending
from campaign.evidence.runs import is_sizing, load_assessment
from campaign.evidence.steps import Transcript
from campaign.quality.transcription.choice import RecogniserOverrides, for_corpus
from campaign.quality.transcription.transcriber import ClipTranscriber
from campaign.support.errors import CampaignError
from monitors import signals

_POLL_S = 0.1


def require_recogniser(resolved: ResolvedArm) -> None:
    """Raises, before the launch, if the transcription that the arm asks for could not be done. Loads no model."""
    try:
        ClipTranscriber(for_corpus(resolved.arm.transcription, resolved.cases), tell=lambda _: None)
    except CampaignError as error:
        raise resolved.fault("transcription", str(error)) from None


def transcribe_sealed(
    resolved: ResolvedArm, folder: Path, *, key: Path | None, lock: int, tell: Callable[[str], None]
) -> None:
    """Transcribes a run that was just sealed, with the server down and the run lock still held.

    A failure is told, and leaves the run as it was sealed.
    """
    later = f"`campaign transcribe {folder}`"
    advise = (lambda _: None) if is_sizing(folder) else tell  # a search says for itself what went unheard
    ending = Ending.model_validate_json((folder / records.ENDING).read_bytes())
    if signals.received or ending.processes_left or ending.port_still_open:
        why = "the run was interrupted" if signals.received else "the server may still be up"
        advise(f"campaign: not transcribing, as {why}; {later} does it")
        return
    if not (load_assessment(folder)["tts"]["successful_warm_cases"] or (folder / records.SAMPLES).exists()):
        advise("campaign: not transcribing, as no case succeeded")
        return
    settings = resolved.arm.transcription  # as typed: the frozen copy hides this machine's names
    request = [str(folder), key and str(key), settings.model, settings.endpoint, settings.api_key_env]
    try:
        status = _run_child(json.dumps(request), lock, tell)
    except OSError as error:
        tell(f"campaign: {error.strerror}")
        status = 1
    if status:
        advise(f"campaign: the run is sealed, and its transcription did not finish; {later} carries on")


def _run_child(request: str, lock: int, tell: Callable[[str], None]) -> int:
    """Runs the transcription in a child, passes on what it says, and returns its exit status.

    The child holds the lock too, so that no run starts beside it even if we are killed.
    """
    command = [sys.executable, "-P", "-m", __name__, request]
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, pass_fds=[lock], start_new_session=True
    ) as child:
        assert child.stdout
        try:
            while not signals.received:
                if select.select([child.stdout], [], [], _POLL_S)[0]:
                    if not (line := child.stdout.readline()):
                        return child.wait()
                    with suppress(ValueError):  # a library's stray output
                        tell(json.loads(line))
        finally:
            child.kill()  # safe at any moment: a step is added whole or not at all
    return child.returncode


def _transcribe_as_child(request: str) -> int:
    from campaign.quality.transcription.transcribe import clip_line, transcribe_run

    def tell(line: str) -> None:
        print(json.dumps(line), flush=True)

    def on_clip(done: int, total: int, transcript: Transcript) -> None:
        tell(f"heard {transcript.case_id}" if is_sizing(Path(folder)) else clip_line(done, total, transcript))

    folder, key, *named = json.loads(request)
    try:
        transcribe_run(
            Path(folder), RecogniserOverrides(*named), signers=None, key=key and Path(key), tell=tell, on_clip=on_clip
        )
    except CampaignError as error:
        tell(f"campaign: {error}")
        return 1
    except BrokenPipeError:  # the supervisor is gone
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_transcribe_as_child(sys.argv[1]))
