"""What `check` prints: an arm as it will be frozen, a section at a time."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from campaign.arms.frozen import FrozenArm
from campaign.arms.measurement import Load
from campaign.arms.model import Arm
from campaign.arms.resolve import ResolvedArm
from campaign.arms.secrets import masked_overrides, secret_places
from campaign.cli.output import show_lines
from campaign.support.validation import first_few
from campaign.views.terminal.output import Screen
from monitors.gates import ALL_GATES, STALL
from monitors.link import OutsideProcesses

# These quote the arm's own text, which may hold a secret.
_MASKED_SECTIONS = ("Overrides", "Server", "Setup", "Request", "Probe", "Remedy")


def show_frozen_arm(screen: Screen, resolved: ResolvedArm, frozen: FrozenArm, found: OutsideProcesses | None) -> None:
    """`found` is the server, if it is running already."""
    for label, lines in _sections(resolved, frozen, found).items():
        if label in _MASKED_SECTIONS:
            lines = [resolved.known_secrets.masked(str(line)) for line in lines]
        show_lines(screen, label, lines, wrap=label not in ("File", "Inherits"))


def _sections(resolved: ResolvedArm, frozen: FrozenArm, found: OutsideProcesses | None) -> dict[str, Iterable[object]]:
    """The lines under each label. A section with none is left out."""
    arm, server = resolved.arm, resolved.arm.server
    gates = frozen.configuration["gates"] | {STALL.name: arm.gates.max_memory_stall}  # its default is not stored
    neighbours = frozen.parsed().neighbours
    return {
        "Arm": [f"{frozen.arm} is valid"],
        "File": [resolved.path],
        "Inherits": dict.fromkeys(path.resolve() for path in resolved.inherited.values()),
        "Overrides": _overrides(resolved),
        "Server": [server.url or shlex.join(resolved.filled(server.command, server.port, "server", "command"))],
        "Measured": [f"{found.words}: pid {first_few(list(map(str, found.pids)), 5)}"] if found and found.pids else [],
        "Setup": (f"POST {step.path} {_json(step.body)}" for step in server.setup),
        "Request": _request(arm),
        "Asset": _assets(arm, frozen),
        "Corpus": _corpus(resolved, frozen),
        "Gates": (_gate(name, limit) for name, limit in gates.items()),
        "Neighbours": (f"{each.name(n)} must answer within {each.timeout_s:g} s" for n, each in enumerate(neighbours)),
        "Playout": (f"{name}: {limit:g}" for name, limit in arm.playout if limit is not None),
        "Service": (f"{name}: {_json(need)}" for name, need in arm.service.beyond_defaults().items()),
        "Probe": _probes(arm),
        "Load": _load(arm.load),
        "Transcribe": [arm.transcription.model or "with the default model"] if arm.transcription.automatic else [],
        "Voice": [f"the speaker of {arm.voice.reference}"] if arm.voice.reference else [],
        "Promotion": _policy(arm),
        "Secrets": _secrets(resolved),
        "Remedy": [f"{arm.remedy.field}: {', '.join(map(_json, arm.remedy.values))}"] if arm.remedy else [],
        "SHA-256": [frozen.resolved_tts_configuration_sha256],
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _overrides(resolved: ResolvedArm) -> Iterator[str]:
    for key, value in masked_overrides(resolved.overrides).items():
        yield f"{key} is left out" if value is None else f"{key} = {_json(value)}"


def _assets(arm: Arm, frozen: FrozenArm) -> Iterator[str]:
    assets = frozen.configuration["assets"]
    for name, files in assets.items():
        yield f"{name}: {len(files)} file(s) of {arm.assets[name].repo or arm.assets[name].path}"
    if not assets:
        yield "none, so another model or server code would give the same hash; name their files under [assets]"


def _request(arm: Arm) -> Iterator[str]:
    request, codec = arm.request, arm.codec
    yield from request.engine_class.describe(request.format)
    if headers := [*request.headers, *request.headers_env]:
        yield f"with the header{'s' * (len(headers) > 1)} {', '.join(headers)}"
    if request.words_per_s:
        yield f"the text goes a word at a time, {request.words_per_s:g} a second"
    if codec.decoder:
        yield f"decoded by {codec.decoder}, {', '.join(map(str, codec.schedule))} frames at a time"
    if "max_response_size" in request.beyond_defaults():
        yield f"an answer is at most {request.max_response_size} bytes"


def _corpus(resolved: ResolvedArm, frozen: FrozenArm) -> Iterator[str]:
    request, first = resolved.arm.request, resolved.cases[0]
    yield f"{resolved.arm.corpus}: {frozen.cases} case{'s' if frozen.cases > 1 else ''}"
    yield frozen.corpus_sha256
    if resolved.corpus_read_as and resolved.arm.corpus != "warm-60":
        text = first.text[:60] + ("..." if first.text[60:] else "")
        yield f"read as {' in '.join(resolved.corpus_read_as)}; the first is {first.id}: {_json(text)}"
    if own := [case.request for case in resolved.cases if case.request]:
        names = sorted({request.case_fields.get(name, name) for fields in own for name in fields})
        files = f"; {len(resolved.case_files)} file(s), sent as {request.send_files_as}" if resolved.case_files else ""
        yield f"{len(own)} set their own {', '.join(names)}{files}"


def _secrets(resolved: ResolvedArm) -> Iterator[str]:
    arm = resolved.arm
    declared = dict.fromkeys((*arm.server.pass_env, *arm.request.secret_variables, arm.transcription.api_key_env))
    # One that is neither set nor in capitals may be the key itself, typed in the wrong place.
    names = [name for name in declared if name and (name.isupper() or name in os.environ)]
    places = secret_places(arm, resolved.variables, resolved.overrides)
    if names:
        yield f"from the environment: {', '.join(names)}"
    if places:
        yield f"found in: {', '.join(places)}"
    if not (names or places):
        yield "none found"


def _gate(name: str, limit: float | None) -> str:
    if limit is None:
        return f"{name}: off"
    gate = ALL_GATES[name]
    exactly = "" if gate.is_percent else f" ({limit} bytes)"
    return f"{name}: {gate.show(limit)}{exactly}"


def _probes(arm: Arm) -> Iterator[str]:
    if proof := arm.attestation:
        yield f"GET {proof.path} must list {proof.expect or arm.request.body['model']} under {proof.field}"
    if arm.server.allocator_path:
        yield f"GET {arm.server.allocator_path} after each request"
    if arm.compatibility.streaming_probe:
        yield f"one last request, with {_json(arm.compatibility.probe_body)}"
    for source in arm.compatibility.sources:
        yield f"the hash of {source.path or source.package_file}"


def _load(load: Load) -> Iterator[str]:
    if load.concurrency:
        yield f"{', '.join(map(str, load.concurrency))} at a time, {load.duration_s:g} s each"
    if load.arrivals_per_s:
        yield f"{', '.join(f'{rate:g}' for rate in load.arrivals_per_s)} arrivals a second, {load.duration_s:g} s each"
    if load.soak_s:
        yield f"a soak of {_duration(load.soak_s)}, {load.soak_concurrency} at a time"
    if load.has_phases:
        phases_s = [load.duration_s] * (len(load.concurrency) + len(load.arrivals_per_s))
        if load.soak_s:
            phases_s.append(load.soak_s)
        total_s = sum(phases_s) + load.warmup_s * len(phases_s)
        yield f"about {_duration(total_s)} in all, with warm-ups of {load.warmup_s:g} s"


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{round(seconds / 3600, 1):g} h"
    if seconds >= 120:
        return f"{round(seconds / 60, 1):g} min"
    return f"{round(seconds, 1):g} s"


def _policy(arm: Arm) -> Iterator[str]:
    policy = arm.promotion
    if not policy.beyond_defaults():
        return
    yield f"the {policy.title} policy, with at least {policy.min_cases} cases"
    yield from (f"{key}: {_json(value)}" for key, value in policy.changes.items() if key != "min_cases")
    if policy.control:
        yield f"listeners must prefer it to {policy.control}"
