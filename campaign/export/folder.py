"""Checks a run and this machine, and writes the export's folder."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from campaign.arms.resolve import INHERITED_VARIABLES, OF_A_LOGIN, ResolvedArm
from campaign.assessment.trials.memory_growth import MOST_OPEN_FILES
from campaign.comparison.conditions import kind_of_host
from campaign.custody.history import History, PastVerdict, rejected_since, verdict_of
from campaign.custody.publishing import require_publishable
from campaign.custody.verified import VerifiedRun, verified_run
from campaign.custody.verify import trusted_keys
from campaign.evidence import records
from campaign.evidence.runs import open_run, require_outside_runs
from campaign.evidence.secrets import has_guessable_secret
from campaign.evidence.trials import TrialRequest
from campaign.export import managers, pins
from campaign.export.container import as_a_container
from campaign.export.memory import memory_limit, sizings_of
from campaign.export.note import CHECKSUMS, DROP_IN, REQUEST, REQUIREMENTS, Note
from campaign.export.service import SCRATCH, SECRETS, plan_service
from campaign.listening.saved_answers import unrecorded_defect_notice
from campaign.supervisor.address import free_address
from campaign.supervisor.arm_origins import find_source, recall_origins, variables_as_they_were
from campaign.supervisor.host import HostSurvey
from campaign.supervisor.matching import Match, match_run
from campaign.support.command_lines import as_shown
from campaign.support.errors import BadSetting, CampaignError
from campaign.support.files import pretty_json, write_new
from campaign.support.hosts import kind_of
from campaign.support.secret_values import MASK
from campaign.support.validation import first_few

_USUAL_PORTS, _OTHER_PORT = {"wyoming": 10200}, 8880


@dataclass(frozen=True)
class ExportOptions:
    folder: Path
    runs_dir: Path
    force: bool = False
    port: int | None = None
    arm: str | None = None  # its file, where that has moved
    overrides: dict[str, Any] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    signers: Path | None = None
    key: Path | None = None
    is_launchd: bool = sys.platform == "darwin"


def export_run(path: Path, options: ExportOptions) -> Note:
    """Writes the folder, and returns what its README.md says. Whatever refuses it comes before any write."""
    folder = Path(os.path.abspath(options.folder))
    _require_new(folder)
    with open_run(path) as bundle:
        trusted = trusted_keys(options.signers, options.key)
        run = verified_run(bundle, path, trusted, allow_withheld=True, allow_superseded=True)
        verdict = verdict_of(bundle, path)
        later = History().superseding(bundle, verdict.run_id)
        if not verdict.fingerprint:  # such a release kept secrets as they were typed
            require_publishable(bundle, records.PAIR)
        signed = {name: bundle.read(name) for name in (*records.PAIR, records.FINGERPRINT) if name in bundle.names}
    objections = [later.notice] if later else list(_against_the_verdict(verdict, path))
    _refuse_unless_forced(objections, verdict, options)

    resolved, match = _best_arm(run, verdict, options)
    objections += _against_this_machine(match)
    _refuse_unless_forced(objections, verdict, options)

    sizings = list(sizings_of(verdict, options.runs_dir, signers=options.signers, key=options.key))
    gates, service = resolved.arm.gates, resolved.arm.service
    memory = memory_limit(run.assessment, sizings, gate_bytes=gates.max_server_memory, requests=service.requests)
    plan = plan_service(resolved, _port(resolved, options.port), folder)
    plan = replace(plan, may_detach=run.assessment["resource_gate"].get("server_exit_code") == 0)
    plan = as_a_container(plan, verdict.fingerprint.image if verdict.fingerprint else None, memory.limit_bytes)
    note = Note(resolved, plan, memory, run.assessment, objections, list(_cautions(run)), options.is_launchd, ())
    texts = dict(_starting_files(note, _open_files_limit(run))) | dict(_describing_files(note, verdict, match))
    note = replace(note, files=sorted({*texts, *signed, "README.md"}))
    texts["README.md"] = note.markdown()
    files = signed | {name: os.fsencode(text) for name, text in texts.items()}
    _write(folder, files, with_scratch=resolved.runs_in_scratch)
    return note


def _require_new(folder: Path) -> None:
    require_outside_runs(folder)
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.glob("*"))):
        raise CampaignError(f"{folder} exists, and export overwrites nothing; name a new or empty folder")


def _against_the_verdict(verdict: PastVerdict, path: Path) -> Iterator[str]:
    if verdict.status != "promotable":
        yield f"it is {verdict.status}, not promotable: {first_few(verdict.blockers, 2)}"
    elif rejection := rejected_since(verdict, History()):
        yield rejection.rejection_notice
    elif notice := unrecorded_defect_notice(path):
        yield notice


def _against_this_machine(match: Match) -> Iterator[str]:
    if match.differences:
        yield f"what is installed is not what it measured: {first_few(match.differences, 5)}"
    if match.unknown:
        yield f"what is installed cannot be compared with it: {first_few(match.unknown, 5)}"


def _refuse_unless_forced(objections: list[str], verdict: PastVerdict, options: ExportOptions) -> None:
    if objections and not options.force:
        raise CampaignError(
            f"{verdict.run_id} was not exported: {'; '.join(objections)}. --force exports it, marked as not qualified"
        )


def _cautions(run: VerifiedRun) -> Iterator[str]:
    if kind_of_host(run) != kind_of(HostSurvey({}).facts()):
        yield "the run was made on another kind of host, so its timings and memory may not hold here"
    if has_guessable_secret(run.evidence.arm.model_dump()):
        yield f"keep {records.ASSESSMENT} private: a secret in the arm is so short that its hash would confirm a guess"


def _best_arm(run: VerifiedRun, verdict: PastVerdict, options: ExportOptions) -> tuple[ResolvedArm, Match]:
    """Of the files that have given the run's arm, as two checkouts do, one that still serves what it measured."""
    resolved = _arm_of(run, options.arm, options)
    match = match_run(resolved, verdict, options.runs_dir)
    for origin in () if match.is_same or options.arm else recall_origins(run.evidence.arm)[1:]:
        with suppress(CampaignError):
            other = _arm_of(run, str(origin.path), options)
            if (others := match_run(other, verdict, options.runs_dir)).is_same:
                return other, others
    return resolved, match


def _arm_of(run: VerifiedRun, named: str | None, options: ExportOptions) -> ResolvedArm:
    """The arm that ran, with the run's variables and, unless another may have signed it, the run's environment."""
    evidence = run.evidence
    resolved = find_source(evidence.arm, named, options.overrides, options.runs_dir, evidence.runtime.variables)
    if unknown := options.variables.keys() - resolved.variables.keys():
        raise CampaignError(f"{resolved.path}: there is no variable {min(unknown)!r}")
    resolved = replace(resolved, variables=resolved.variables | dict(options.variables))
    if evidence.fingerprint and evidence.fingerprint.inherited is not None and not options.signers:
        resolved = replace(resolved, environment=_environment_of(evidence.fingerprint.inherited))
    return resolved.with_assets(offline=True)


def _environment_of(inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that the run's server was given. Those that it kept no value of are this shell's, or masked."""
    ours = {name: os.environ.get(name, MASK if name not in INHERITED_VARIABLES else "") for name in inherited}
    known = {name: value for name, value in inherited.items() if MASK not in value}
    return {name: os.environ[name] for name in OF_A_LOGIN if name in os.environ} | variables_as_they_were(ours, known)


def _port(resolved: ResolvedArm, asked: int | None) -> int | None:
    """The port that was asked for, the arm's own, or else the first free one from the protocol's usual one."""
    server, request = resolved.arm.server, resolved.arm.request
    if server.url or server.port or request.engine_class.runs_the_command:
        if asked not in (None, server.port):
            raise CampaignError(f"--port does not apply: {resolved.name} has a port of its own, or needs none")
        return server.port
    port = asked or _USUAL_PORTS.get(request.protocol, _OTHER_PORT)
    while not asked:
        try:
            return free_address(port).port
        except BadSetting:
            port += 1
    return port


def _open_files_limit(run: VerifiedRun) -> int | None:
    """The limit that the leak trial judged by. A manager's default may be far lower."""
    readings = (row.holdings for row in run.evidence.trials if isinstance(row, TrialRequest) and row.holdings)
    return next((min(each.open_files_limit, MOST_OPEN_FILES) for each in readings if each.open_files_limit), None)


def _heading(note: Note) -> list[str]:
    forced = [f"NOT QUALIFIED, and exported by force: {objection}" for objection in note.objections]
    return [*forced, f"From the run {note.assessment['run_id']}. README.md says how to install it."]


def _starting_files(note: Note, open_files: int | None) -> Iterator[tuple[str, str]]:
    plan, limit_bytes = note.plan, note.memory.limit_bytes
    heading = [*_heading(note), f"Memory, {note.limit}", *note.warnings()]
    if not plan.url:
        yield managers.SPEAK, "#!/bin/sh\n" + managers.comments(heading) + managers.speak_script(plan)
    elif not plan.launch.command:
        if limit_bytes and not note.is_launchd:
            yield DROP_IN, managers.comments(heading) + "[Service]\n" + managers.memory_settings(limit_bytes)
    elif note.is_launchd:
        yield f"{managers.launchd_label(plan)}.plist", managers.launchd_agent(plan, open_files, " | ".join(heading))
    else:
        yield f"{plan.name}.service", managers.comments(heading) + managers.systemd_unit(plan, limit_bytes, open_files)
    if plan.setup:
        yield managers.SETUP, managers.setup_script(plan)
    if plan.secrets:
        yield f"{SECRETS}.example", managers.secrets_example(plan)


def _describing_files(note: Note, verdict: PastVerdict, match: Match) -> Iterator[tuple[str, str]]:
    plan, request = note.plan, note.resolved.arm.request
    fields = {
        name: getattr(plan.request, name) for name in ("path", "text_field", "body", "audio_field", "sample_rate")
    }
    own = {request.case_fields.get(name, name) for case in note.resolved.cases for name in case.request or ()}
    headers = {name: as_shown(value) for name, value in plan.headers.items()}
    yield (
        REQUEST,
        pretty_json(
            fields
            | {"protocol": request.protocol, "url": plan.url, "headers": headers, "fields_of_each_case": sorted(own)}
        ),
    )
    if fingerprint := verdict.fingerprint:
        if fingerprint.software.packages:
            yield REQUIREMENTS, managers.comments(_heading(note)) + pins.requirements(fingerprint.software)
        if checksums := pins.checksums(fingerprint, match.installed):
            yield CHECKSUMS, checksums


def _write(folder: Path, files: Mapping[str, bytes], *, with_scratch: bool) -> None:
    """Writes all of the files, or none."""
    try:
        with ExitStack() as undo:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                write_new(folder / name, content)
                undo.callback((folder / name).unlink)
            if managers.SPEAK in files:
                (folder / managers.SPEAK).chmod(0o755)
            if with_scratch:
                (folder / SCRATCH).mkdir()
            undo.pop_all()
    except OSError as error:
        raise CampaignError(f"{error.filename or folder}: {error.strerror}") from None
