"""`campaign doctor`: which gates can fire on this host, and what it lacks."""

import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

from campaign.supervisor.host import HostSurvey
from campaign.supervisor.self_test.findings import SelfTest
from campaign.supervisor.self_test.proof import self_test
from campaign.support.errors import CampaignError
from monitors.gates import DEFAULT_LIMITS


class Diagnosis(NamedTuple):
    host: dict[str, Any]
    gates: list[dict[str, Any]]
    missing: list[str]


def diagnose() -> Diagnosis:
    survey = HostSurvey(DEFAULT_LIMITS)
    host = survey.facts()
    return Diagnosis(host, [*survey.gates(), survey.stall_gate()], list(_missing(survey, host)))


def run_self_test() -> SelfTest:
    return self_test(HostSurvey(DEFAULT_LIMITS).facts(), thorough=True)


def _missing(survey: HostSurvey, host: dict[str, Any]) -> Iterator[str]:
    try:
        survey.require_room()
    except CampaignError as error:
        yield f"room for a run with the default gates: {error}"
    if not survey.stall_gate()["can_fire"]:
        yield "pressure stall information (on Linux, psi=1 at boot), without which max_memory_stall cannot fire"
    if not (find_spec("piper") and find_spec("flask")):
        yield "the 'piper' extra, which the shipped Piper arms need"
    if not find_spec("faster_whisper"):
        yield "the 'quality' extra, for the transcripts that promotion needs"
    if shutil.which("nvidia-smi") and not find_spec("pynvml"):
        yield "the 'gpu' extra, which traces this host's NVIDIA memory"
    if host["system"] == "Darwin" and not shutil.which("caffeinate"):
        yield "caffeinate, which keeps a Mac awake during a run"
    if not shutil.which("ssh-keygen"):
        yield "ssh-keygen, if you want to check signatures without campaign"
