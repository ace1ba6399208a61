"""What one run will do, worked out once from its arm. Each part of the run is handed only its own piece."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from campaign.arms.bodies import RequestBodies
from campaign.arms.measurement import Load, Service, Source
from campaign.arms.neighbours import Neighbour
from campaign.arms.placeholders import knows_its_port
from campaign.arms.resolve import ResolvedArm
from campaign.arms.secrets import published_variables
from campaign.corpora.corpus import Case
from campaign.speech.engine import Body, DecoderSettings, Engine, EngineSettings
from campaign.supervisor.address import LOOPBACK, ServerAddress, address_of_url, free_address
from campaign.supervisor.containers import container_launch
from campaign.supervisor.fingerprint.pointers import ArmInputs
from campaign.supervisor.fresh_texts import FreshTexts
from campaign.supervisor.outside import ServerSearch
from campaign.supervisor.source_files import DeclaredSource
from monitors.link import Launch, NeighbourProbe


@dataclass(frozen=True)
class ReadyCheck:
    """How to tell that the server is ready."""

    path: str | None
    timeout_s: float
    is_launched: bool  # by us; otherwise it is running already
    may_be_outside: bool  # of our process tree, since the arm has a stop command
    search: ServerSearch
    knows_its_port: bool


@dataclass(frozen=True)
class SetupRequest:
    path: str
    public_path: str  # without secrets
    body: Body
    timeout_s: float


@dataclass(frozen=True)
class Workload:
    """The cases, and how each is asked for."""

    cases: Sequence[Case]
    bodies: RequestBodies
    timeout_s: float
    cold_timeout_s: float

    @cached_property
    def fresh(self) -> FreshTexts:
        """The texts for whatever is sent after the cases."""
        return FreshTexts(self.cases)


@dataclass(frozen=True)
class ModelCheck:
    """Where the server lists its models, and which one must be among them."""

    path: str
    public_path: str  # without secrets
    field: str
    expected: str
    timeout_s: float


@dataclass(frozen=True)
class RunPlan:
    address: ServerAddress
    launch: Launch
    runs_in_scratch: bool  # a folder that is made for the run takes the place of `launch.cwd`
    passed_env: Sequence[str]  # the names in `launch.env` whose values are secrets
    limits: dict[str, float]
    neighbours: Sequence[NeighbourProbe]
    secrets: tuple[str, ...]  # in every spelling
    engine_class: type[Engine]
    engine: EngineSettings
    ready_check: ReadyCheck
    setup: Sequence[SetupRequest]
    model_check: ModelCheck | None
    workload: Workload
    allocator_path: str | None
    service: Service
    load: Load
    streaming_probe: Body | None  # what the probe changes in a case's body
    inputs: ArmInputs  # for the fingerprint


def plan_run(resolved: ResolvedArm) -> RunPlan:
    """Chooses the port, and fills in every placeholder. The assets must be fetched. Raises BadSetting."""
    arm, server, request = resolved.arm, resolved.arm.server, resolved.arm.request
    address = address_of_url(server.url, request.format.path) if server.url else free_address(server.port)
    workload = Workload(resolved.cases, resolved.bodies(address.port), request.timeout_s, request.cold_timeout_s)
    launch, engine = resolved.launch(address.port), _engine_settings(resolved, address)
    setup, search = _setup_requests(resolved, address.port), search_for(resolved, address)
    return RunPlan(
        address=address,
        launch=search.launched.launch if search.launched else launch,
        runs_in_scratch=resolved.runs_in_scratch,
        passed_env=server.pass_env,
        limits=arm.gates.limits,
        neighbours=neighbour_probes(arm.neighbours),
        secrets=resolved.secrets(),
        engine_class=request.engine_class,
        engine=engine,
        ready_check=_ready_check(resolved, search),
        setup=setup,
        model_check=_model_check(resolved, address.port, workload),
        workload=workload,
        allocator_path=server.allocator_path,
        service=arm.service,
        load=arm.load,
        streaming_probe=_streaming_probe(resolved, address.port),
        inputs=inputs_of(resolved, address.port),
    )


def search_for(resolved: ResolvedArm, address: ServerAddress | None = None) -> ServerSearch:
    """How to find the server if it is not our child. Only an arm that launches one needs its `address`."""
    server = resolved.arm.server
    address = address or address_of_url(server.url or f"http://{LOOPBACK}", resolved.arm.request.format.path)
    launched = container_launch(resolved.launch(address.port), attached=not server.stop_command)
    limit_bytes, is_a_command = resolved.arm.gates.max_server_memory, resolved.arm.request.engine_class.runs_the_command
    return ServerSearch(address, server.pid, server.unit, server.container, launched, limit_bytes, is_a_command)


def neighbour_probes(neighbours: Sequence[Neighbour]) -> list[NeighbourProbe]:
    probes = []
    for position, neighbour in enumerate(neighbours):
        url, frozen = urlsplit(neighbour.url), neighbour.frozen()
        login, _, host = url.netloc.rpartition("@")
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        lines = [f"GET {target} HTTP/1.1", f"Host: {host}", "User-Agent: campaign", "Connection: close"]
        if login:
            lines.append(f"Authorization: Basic {base64.b64encode(unquote(login).encode()).decode()}")
        address = ServerAddress(neighbour.url, url.hostname or "", frozen.port)
        probe = NeighbourProbe(
            name=frozen.name(position),
            host=address.host,
            port=address.port,
            timeout_s=neighbour.timeout_s,
            request="" if url.scheme == "tcp" else "\r\n".join([*lines, "", ""]),
            is_encrypted=url.scheme == "https",
            is_remote=address.is_remote,
        )
        probes.append(probe)
    return probes


def _engine_settings(resolved: ResolvedArm, address: ServerAddress) -> EngineSettings:
    request = resolved.arm.request
    return EngineSettings(
        url=address.url,
        host=address.host,
        port=address.port,
        request=replace(request.format, body=resolved.bodies(address.port).shared),
        headers=resolved.headers(),
        command=resolved.launch(address.port).command or (),
        decode_schedule=tuple(resolved.arm.codec.schedule),
        decoder=_decoder(resolved),
    )


def _decoder(resolved: ResolvedArm) -> DecoderSettings | None:
    if not (codec := resolved.arm.codec).decoder:
        return None
    return DecoderSettings(
        function=codec.decoder,
        python=os.path.expanduser(resolved.filled(codec.python, None, "codec", "python")),
        folder=resolved.folder_of("codec", "decoder"),
        import_timeout_s=resolved.arm.request.cold_timeout_s,
    )


def _ready_check(resolved: ResolvedArm, search: ServerSearch) -> ReadyCheck:
    server = resolved.arm.server
    return ReadyCheck(
        path=server.ready_path,
        timeout_s=server.ready_timeout_s,
        is_launched=not server.url,
        may_be_outside=bool(server.stop_command),
        search=search,
        knows_its_port=knows_its_port(resolved.arm),
    )


def _setup_requests(resolved: ResolvedArm, port: int) -> list[SetupRequest]:
    return [
        SetupRequest(
            path=step.path,
            public_path=resolved.known_secrets.masked(step.path),
            body=resolved.filled(step.body, port, "server", "setup"),
            timeout_s=step.timeout_s,
        )
        for step in resolved.arm.server.setup
    ]


def _model_check(resolved: ResolvedArm, port: int, workload: Workload) -> ModelCheck | None:
    if (attestation := resolved.arm.attestation) is None:
        return None
    expected = resolved.filled(attestation.expect, port, "attestation", "expect")
    return ModelCheck(
        path=attestation.path,
        public_path=resolved.known_secrets.masked(attestation.path),
        field=attestation.field,
        expected=expected or str(workload.bodies.for_case(workload.cases[0])["model"]),
        timeout_s=workload.timeout_s,
    )


def _streaming_probe(resolved: ResolvedArm, port: int) -> Body | None:
    compatibility = resolved.arm.compatibility
    if not compatibility.streaming_probe:
        return None
    changes: dict[str, Any] = resolved.filled(compatibility.probe_body, port, "compatibility", "probe_body")
    return changes


def inputs_of(resolved: ResolvedArm, port: int = 1) -> ArmInputs:
    """What the fingerprint is taken of. It is the same for any port."""
    arm, launch, setup = resolved.arm, resolved.launch(port), _setup_requests(resolved, port)
    setup_bodies = {f"server.setup[{position}]": request.body for position, request in enumerate(setup)}
    return ArmInputs(
        launch=launch,
        cwd=None if resolved.runs_in_scratch else launch.cwd,
        arm_file=resolved.path,
        base_files=list(resolved.inherited.values()),
        set_env=list(arm.server.env),
        passed_env=arm.server.pass_env,
        variables=resolved.variables,
        public_variables=published_variables(arm, resolved.variables, resolved.known_secrets),
        bodies={"request.body": resolved.bodies(port).shared} | setup_bodies,
        local_assets={name: asset for name, asset in resolved.assets.items() if not arm.assets[name].repo},
        hub_assets={name: asset for name, asset in resolved.assets.items() if arm.assets[name].repo},
        decoder=_decoder(resolved),
        clips=resolved.case_files if arm.request.send_files_as in ("path", "file-uri") else {},
        sources=[_declared_source(resolved, source) for source in arm.compatibility.sources],
        secrets=resolved.secrets(),
    )


def _declared_source(resolved: ResolvedArm, source: Source) -> DeclaredSource:
    keys, path = ("compatibility", "sources"), None
    if source.path:
        path = resolved.folder_of(*keys) / os.path.expanduser(resolved.filled(source.path, None, *keys))
    return DeclaredSource(source, path, source.note and resolved.known_secrets.masked(source.note))
