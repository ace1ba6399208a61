"""Whether what is installed now is what a run measured. It launches no server."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from campaign.arms.resolve import DECISIVE_VARIABLES, ResolvedArm
from campaign.assessment.fingerprint import differences, file_name
from campaign.custody.history import History, PastVerdict, rejected_since, standing
from campaign.evidence.fingerprint import ContainerImage, Fingerprint
from campaign.evidence.keys import key_path
from campaign.supervisor.attempts import other_settings
from campaign.supervisor.containers import installed_engines
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.collector import Fingerprinter
from campaign.supervisor.forewarnings import find_running_server
from campaign.supervisor.host import HostSurvey
from campaign.supervisor.plan import inputs_of, search_for
from campaign.support.errors import CampaignError
from campaign.support.hosts import kind_of
from campaign.support.privacy import with_names


class Match(NamedTuple):
    """How this machine stands to a run, in short phrases."""

    differences: list[str]
    unknown: list[str]  # what cannot be compared
    installed: Fingerprint | None = None  # as it is now

    @property
    def is_same(self) -> bool:
        return not (self.differences or self.unknown)


def match_run(resolved: ResolvedArm, verdict: PastVerdict, runs_dir: Path) -> Match:
    """Compares the arm's settings, files, packages and image with the run's. What is missing is not fetched."""
    try:
        resolved = resolved.with_assets(offline=True)
        resolved.require_programs()
    except CampaignError as error:
        return Match([str(error)], [])
    settings = [f"{key} changed" for key in other_settings(verdict, resolved.frozen())]
    if (past := verdict.fingerprint) is None:
        return Match(settings, ["the run is of a release that kept no record of files and packages"])
    now = _installed(resolved, past, runs_dir)
    unseen: dict[str, Any] = {"seen_files": [], "changed_during_run": []}
    found = [*differences(past.model_copy(update=unseen), now.model_copy(update=unseen)), *_seen_files(past, now)]
    found += [*(_moved_links(past, now) if found else ()), *_inherited(past, now)]
    return Match(list(dict.fromkeys([*settings, *found])), list(_unknown(resolved, past, now)), now)


def _installed(resolved: ResolvedArm, past: Fingerprint, runs_dir: Path) -> Fingerprint:
    """The fingerprint of a server that is running, or else of what a launch would use."""
    fingerprinter = Fingerprinter(inputs_of(resolved), ours=(runs_dir, key_path(None)), is_of_a_run=False)
    if resolved.arm.server.url or past.is_of_a_client:
        with suppress(CampaignError):  # the arm names a server that is down, so nothing is seen
            if found := find_running_server(resolved):
                fingerprinter.note_image(found.image)
                fingerprinter.look("ready", found.processes.pids, None)
    elif past.image:
        fingerprinter.note_image(_image_now(resolved, past.image))
    fingerprinter.finish()
    return fingerprinter.beside(past)


def _image_now(resolved: ResolvedArm, image: ContainerImage) -> ContainerImage | None:
    """The image that has this one's name now."""
    launched = search_for(resolved).launched
    engines = [launched.engine] if launched else installed_engines()
    return next(filter(None, (engine.image(with_names(image.name)) for engine in engines)), None)


def _seen_files(past: Fingerprint, now: Fingerprint) -> Iterator[str]:
    """What differs among the files that the server holds, and that the arm does not point at."""
    before, after = ({file.path: file.content for file in side.seen_files} for side in (past, now))
    for path in sorted(before.keys() | after.keys()):
        if path not in after and before[path] not in after.values():
            yield f"{path} was not found"
        elif path not in before and after[path] not in before.values():
            yield f"{file_name(path)} was added"
        elif path in before and path in after and before[path] != after[path]:
            yield f"{file_name(path)} changed"


def _moved_links(past: Fingerprint, now: Fingerprint) -> Iterator[str]:
    moved = (link for link, target in past.links.items() if now.links[link] != target and now.folder == past.folder)
    return (f"{link} no longer leads to {past.links[link]}" for link in moved)


def _inherited(past: Fingerprint, now: Fingerprint) -> Iterator[str]:
    for name in DECISIVE_VARIABLES if past.inherited is not None and now.inherited is not None else ():
        before, after = ((side.inherited or {}).get(name) for side in (past, now))
        if before != after:
            yield f"{name} went from {_as_set(before)} to {_as_set(after)}"


def _as_set(value: str | None) -> str:
    return "unset" if value is None else value or "empty"


def _unknown(resolved: ResolvedArm, past: Fingerprint, now: Fingerprint) -> Iterator[str]:
    if resolved.arm.request.engine_class.runs_the_command and not past.is_of_a_client:
        if not any(_is_data(with_names(file.path)) for file in past.files):
            yield "the engine finds its data by itself; name its model or data folder in server.command or server.env"
    elif not (past.serving or past.image):
        yield "the run did not see the server's processes, so it is not known what they loaded"
    elif resolved.arm.server.url and not (now.image if past.image else now.looks):
        yield "the server at server.url is not running, or its processes cannot be seen"
    elif past.is_of_a_client and not (now.image if past.image else now.looks):
        yield "the service that the command asks is not named, not running, or out of sight"
    elif past.image and not now.image:
        yield f"neither Docker nor Podman shows the image {past.image.name}"
    elif past.serving and not now.serving:
        yield "the packages that served are not the command's own, and their Python was not found"
    for changed in past.changed_during_run:
        yield f"{file_name(changed.path)} changed during the run"
    for path in sorted({file.path for file in past.every_file if not file.is_hashed}):
        yield f"the run knows {file_name(path)} only by its size"


def _is_data(path: str) -> bool:
    """Whether an engine may make its voice from this file."""
    is_other = kinds.is_script(path) or kinds.is_settings(path) or kinds.is_clip(path) or os.access(path, os.X_OK)
    return kinds.is_model(path) or not is_other


class RunCheck(NamedTuple):
    """The answer of `check --against`."""

    run_id: str
    status: str | None  # the run's, as it stands now
    matches: bool
    differences: list[str]
    unknown: list[str]
    overturned: str | None  # why the run does not stand, or no longer
    notes: list[str]  # which decide nothing


def check_against(resolved: ResolvedArm, verdict: PastVerdict, assessment: dict[str, Any], runs_dir: Path) -> RunCheck:
    match, history = match_run(resolved, verdict, runs_dir), History()
    latest = max(verdict, history.of_run(verdict.run_id) or verdict, key=standing)
    overturned = None
    if verdict.status == "rejected":
        overturned = f"it is rejected: {'; '.join(verdict.blockers[:1])}"
    elif latest.overturns(verdict.status):
        overturned = latest.notice
    elif rejection := rejected_since(verdict, history):
        overturned = rejection.rejection_notice
    notes = list(_notes(resolved, assessment))
    return RunCheck(verdict.run_id, latest.status, match.is_same, match.differences, match.unknown, overturned, notes)


def _notes(resolved: ResolvedArm, assessment: dict[str, Any]) -> Iterator[str]:
    if lacking := sorted((assessment["declared"].get("overrides") or {}).keys() - resolved.overrides.keys()):
        yield f"the run had --set or --unset for {', '.join(lacking)}"
    if kind_of(assessment["host"]) != kind_of(HostSurvey({}).facts()):
        yield "the run was made on another kind of host, so its timings and memory may not hold here"
    for words in (assessment.get("fingerprint") or {}).get("not_covered", ()):
        yield f"not compared: {words}"
