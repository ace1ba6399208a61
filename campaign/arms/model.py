"""An arm file's shape. The published JSON Schema is generated from these models."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from campaign.arms.fields import (
    HTTP_SCHEMES,
    Command,
    HeaderName,
    HeaderValue,
    Json,
    Keyword,
    Name,
    PercentLimit,
    Route,
    Seconds,
    ServiceName,
    Sha256,
    SizeLimit,
    Table,
    Text,
    Variable,
    Word,
    plain_url,
    schema_of,
)
from campaign.arms.measurement import Attestation, Codec, Compatibility, Load, Playout, Service
from campaign.arms.neighbours import Neighbour
from campaign.arms.policy import Policy
from campaign.arms.transcription import Transcription
from campaign.arms.voice import Voice
from campaign.corpora.case_files import Sending
from campaign.speech.engine import Engine, RequestFormat
from campaign.speech.protocols import PROTOCOLS, engine_for
from campaign.support.files import encoding_named
from monitors.gates import ALL_GATES, DEFAULT_LIMITS, FREE, STALL, SWAP
from monitors.sizes import MIB, parse_size, spell_size

if TYPE_CHECKING:
    ProtocolName = str
else:
    ProtocolName = Literal[*PROTOCOLS]
Requirement = Literal["apple-silicon", "nvidia-gpu", "linux", "macos"]

_OUR_HEADERS = ("accept-encoding", "connection", "content-length", "transfer-encoding", "upgrade")
_OF_THE_WHOLE_ARM = ("response_format", "sample_rate", "stream", "stream_format", "stream_audio", "output_mode")


def _schemes_of_every_protocol() -> set[str]:
    return {scheme for protocol in PROTOCOLS for scheme in engine_for(protocol).url_schemes}


def _protocols_where(fits: Callable[[type[Engine]], bool]) -> str:
    return " or ".join(f'"{protocol}"' for protocol in PROTOCOLS if fits(engine_for(protocol)))


class Setup(Table):
    path: Route = Field(description="The route to POST to.")
    body: dict[str, Json] = Field({}, description="Sent as JSON.")
    timeout_s: Seconds = Field(900.0, description="The longest wait for its answer.")


class Server(Table):
    command: Command | None = Field(
        None,
        description=(
            "The program and its arguments. No shell is used. It must listen on 127.0.0.1, unless the protocol is "
            "`command`."
        ),
    )
    url: str | None = Field(None, description="Instead of command: a server that is already running.")
    cwd: Text = Field("{arm_dir}", description="The folder that it starts in. A shipped arm runs in a scratch folder.")
    env: dict[Variable, Word] = Field({}, description="Environment variables to set.")
    pass_env: list[Variable] = Field(
        [], description="Names of variables to hand on to the server. Their values are secrets."
    )
    port: int | None = Field(
        None, ge=1, le=65535, description="Only for a server that cannot take `{port}`. Default: a free one."
    )
    ready_path: Route | None = Field(
        None, description="Ready once GET gives 2xx here. Without it, once the port accepts connections."
    )
    ready_timeout_s: Seconds = Field(120.0, description="The longest wait for it to be ready.")
    stop_command: Command | None = Field(
        None, description="Stops a server that is not our child, at every end of a run. `docker run` needs none."
    )
    pid: int | None = Field(
        None, ge=2, lt=2**31, description="The server's process, where the url or command only leads to it. Not hashed."
    )
    unit: ServiceName | None = Field(None, description="Instead of pid: its systemd unit. Not hashed.")
    container: ServiceName | None = Field(None, description="Or its Docker or Podman container. Not hashed.")
    setup: list[Setup] = Field(
        [], max_length=100, description="Requests to POST once it is ready, in order. A failure ends the run."
    )
    allocator_path: Route | None = Field(
        None, description='A route that answers `{"peak_bytes": N}`. Read after each request.'
    )

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if "{" in url:
            raise ValueError("takes no placeholders")
        # The arm's own protocol is not known here. Most addresses are settled without loading any.
        schemes = HTTP_SCHEMES if url.startswith("http") else _schemes_of_every_protocol()
        return plain_url(url, schemes, example="http://127.0.0.1:8880", key_field="request.api_key_env")

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command, to launch a server, or url, for one that is running")
        if self.url and self.port:
            raise ValueError("port goes with command; put the port in url")
        if len(names := self.naming_keys) > 1:
            raise ValueError(f"{' and '.join(names)} both name the server; keep one")
        if self.command and self.stop_command and self.pid:
            raise ValueError("pid cannot name a server that the command has yet to start; use unit or container")
        return self

    @property
    def naming_keys(self) -> list[str]:
        return [key for key in ("pid", "unit", "container") if getattr(self, key)]


class Request(Table):
    protocol: Annotated[ProtocolName, Keyword] = Field(
        "openai", description="How to speak to the server. docs/servers.md says what each sends and reads."
    )
    path: Route | None = Field(
        None, description="The route. Default: `/v1/audio/speech` for `openai`, with `/stream` added for a WebSocket."
    )
    text_field: str | None = Field(
        None,
        min_length=1,
        description=(
            "The key that takes the case's text. Default: `input` for `openai`, else `text`. With `openai` and `json`, "
            "dots reach into tables and lists, as in `input.text` or `messages.0.content`, and `\\.` is a plain dot."
        ),
    )
    audio_field: str | None = Field(
        None, min_length=1, description="For an answer in JSON: where its base64 audio is, like `audios.0`."
    )
    body: dict[str, Json] = Field(
        {}, description="The other fields. Set `response_format`: many servers default to MP3."
    )
    words_per_s: float | None = Field(
        None,
        ge=0.1,
        le=10_000,
        description=(
            "Sends each text a word at a time, at this rate, as a language model would. Every time then counts from "
            "the first word. Not over HTTP."
        ),
    )
    timeout_s: Seconds = Field(120.0, description="For a whole request, connecting included.")
    cold_timeout_s: Seconds = Field(
        900.0, description="For the first request, which may load the model, with any wait while the answer is 503."
    )
    sample_rate: int | None = Field(
        None, ge=1000, le=768_000, description="Required for raw PCM. Audio that declares another rate fails."
    )
    api_key_env: Variable | None = Field(None, description="The environment variable that holds a bearer key.")
    headers: dict[HeaderName, HeaderValue] = Field({}, description="More headers, sent with every HTTP request.")
    headers_env: dict[HeaderName, Variable] = Field(
        {}, description='Secret headers, each with the variable that holds its value, like `{ X-Api-Key = "TTS_KEY" }`.'
    )
    max_response_size: Annotated[int, BeforeValidator(parse_size), schema_of("string", "integer")] = Field(
        64 * MIB, description="A longer answer fails its case."
    )
    send_files_as: Annotated[Sending, Keyword] = Field(
        "path",
        description=(
            "How a file that a case names is sent: as an absolute `path`, a `file-uri`, a `data-uri` or "
            "`base64`. The last two reach a container or another host."
        ),
    )
    case_fields: dict[Text, Text] = Field(
        {},
        description=(
            'The server\'s names for the cases\' own fields, like `{ ref_audio = "speaker_wav" }`. `""` '
            "leaves a field out, of the corpus's hash too, and its file need not exist."
        ),
    )

    @property
    def engine_class(self) -> type[Engine]:
        return engine_for(self.protocol)

    @property
    def format(self) -> RequestFormat:
        """This table as the engine takes it."""
        return RequestFormat(
            path=self.path or self.engine_class.default_path,
            text_field=self.text_field or self.engine_class.default_text_field,
            audio_field=self.audio_field,
            body=self.body,
            sample_rate=self.sample_rate,
            max_response_bytes=self.max_response_size,
            words_per_s=self.words_per_s,
        )

    @property
    def secret_variables(self) -> list[str]:
        """The environment variables that its headers need."""
        return list(filter(None, (self.api_key_env, *self.headers_env.values())))

    @property
    def renamed_fields(self) -> dict[str, str]:
        """The server's names for the cases' fields, where they differ."""
        return {ours: theirs for ours, theirs in self.case_fields.items() if theirs not in ("", ours)}

    def kept_of(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Those of a case's own fields that this arm sends. Raises ValueError for one that no case may set."""
        kept = {name: value for name, value in fields.items() if self.case_fields.get(name) != ""}
        for name, value in kept.items():
            sent_as = self.case_fields.get(name, name)
            if sent_as == self.format.text_field:
                raise ValueError(f"request.{name}: that is where the case's text goes; remove it")
            if sent_as in (*_OF_THE_WHOLE_ARM, *self.engine_class.reserved_fields):
                raise ValueError(f"request.{name}: says how every answer is read; move it to the arm's request.body")
            if why := self.engine_class.why_unsendable({sent_as: value}, self.format):
                raise ValueError(f'request.{name}: {why}; to leave it out, set request.case_fields.{name} = ""')
        return kept

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.format.text_field in self.body:
            raise ValueError(f"body sets {self.format.text_field!r}, where each case's text goes; remove it")
        for fault in self.engine_class.faults_in(self.format):
            raise ValueError(fault)
        if self.audio_field and not self.engine_class.reads_json_answers:
            raise ValueError(f'protocol "{self.protocol}" knows where its audio is; remove audio_field')
        if self.words_per_s and not self.engine_class.takes_text_in_pieces:
            others = _protocols_where(lambda engine: engine.takes_text_in_pieces)
            raise ValueError(f'protocol "{self.protocol}" sends a text whole; words_per_s goes with {others}')
        return self

    @model_validator(mode="after")
    def _sets_each_header_once(self) -> Self:
        taken = {*_OUR_HEADERS, *(["authorization"] if self.api_key_env else [])}
        for name in (*self.headers, *self.headers_env):
            if name.lower() in taken:
                raise ValueError(f"the header {name} is set already, by another key or by the protocol; remove it")
            taken.add(name.lower())
        return self


class Asset(Table):
    path: Text | None = Field(None, min_length=1, description="A file or folder, relative to the arm file.")
    repo: str | None = Field(
        None, description="Instead of path: `owner/name` on Hugging Face. `{assets.NAME}` is then its folder."
    )
    revision: str | None = Field(None, description="Required with repo. A commit keeps the arm exact.")
    files: list[Text] | None = Field(None, min_length=1, description="Names or patterns to fetch. Default: all.")
    sha256: dict[Text, Sha256] | None = Field(
        None,
        min_length=1,
        description=(
            "Instead of files: a table of names and hashes. `check` then fetches nothing, and `run` checks them."
        ),
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.repo is None):
            raise ValueError("give either path, for local files, or repo, for Hugging Face")
        if self.path and (self.revision or self.files or self.sha256):
            raise ValueError("revision, files and sha256 go with repo, not with path")
        if self.repo is not None and not self.revision:
            raise ValueError('repo needs a revision; a commit, like revision = "0123abcd...", keeps the arm exact')
        if self.files and self.sha256:
            raise ValueError("sha256 already names the files; remove files")
        for name in self.files or self.sha256 or ():
            if name.startswith("/") or ".." in name.split("/"):
                raise ValueError(f"{name!r} should be a path inside the repo")
        return self


class Gates(Table):
    max_swap_growth: SizeLimit = Field(
        int(DEFAULT_LIMITS[SWAP.name]), description="How far swap may grow from just before the launch."
    )
    min_free_percent: PercentLimit = Field(
        DEFAULT_LIMITS[FREE.name], description="The least share of memory that must stay free."
    )
    max_server_memory: SizeLimit = Field(
        None, description="The most memory that the server's processes may hold together."
    )
    max_gpu_memory: SizeLimit = Field(
        None, description="The most NVIDIA memory that they may hold. Needs the `gpu` extra."
    )
    max_memory_stall: PercentLimit = Field(
        DEFAULT_LIMITS[STALL.name],
        description="The percentage of the last 10 s that may be lost to thrashing. Hashed only if changed.",
    )

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in self if limit is not None}


class Remedy(Table):
    field: str = Field(min_length=1, description="A key of request.body; dots reach into tables.")
    values: list[Json] = Field(min_length=1, description="In the order in which to try them.")


def _server_may_be_inherited(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extend"]}]


class Arm(Table):
    """One exact configuration of a text-to-speech server."""

    model_config = ConfigDict(json_schema_extra=_server_may_be_inherited)

    format_version: Literal[1] = Field(1, description="The version of this format.")
    extend: Text | None = Field(None, min_length=1, description="The arm to start from: a name, or a relative path.")
    unset: list[Text] = Field([], description="Dotted keys of that arm to leave out.")
    description: str | None = Field(
        None, description="Shown by `campaign arms`, and kept in the assessment under `declared`."
    )
    parent_run: Text | None = Field(None, max_length=200, description="The run whose stop this arm is to remedy.")
    requires: list[Requirement] = Field(
        [],
        description=(
            "What a host needs: `linux`, `macos`, `apple-silicon` (also under Rosetta) or `nvidia-gpu` (a "
            "device file, or WSL's CUDA library). Any other host refuses the arm before any download. Not "
            "hashed."
        ),
    )
    corpus: Text = Field("warm-60", min_length=1, description="A shipped name, or a path relative to the arm file.")
    corpus_encoding: Text | None = Field(
        None, description='For a corpus that is neither UTF-8 nor marked UTF-16, like `"cp1250"`. Not hashed.'
    )
    server: Server = Field(description="The server to launch, or to reach. Give either `command` or `url`.")
    # The default is not validated, as that would import its protocol.
    request: Request = Field(Request.model_construct(), description="How each case is sent.")
    assets: dict[Name, Asset] = Field(
        {}, description="Files to fetch or to pin. Their content is hashed, whether or not a placeholder names them."
    )
    vars: dict[Name, Word] = Field(
        {}, description='What differs between machines, each with its default, or `""` for none. Not hashed.'
    )
    gates: Gates = Field(Gates(), description='The guard\'s limits. `"off"` switches one off.')
    allow_failed_self_test: bool = Field(
        False,
        description=(
            "Run even where the guard fails its self-test. The run records that, and cannot be promoted. Not hashed."
        ),
    )
    neighbours: list[Neighbour] = Field(
        [],
        max_length=16,
        description="Services on this host that the run must not harm. One that falls silent stops it.",
    )
    remedy: Remedy | None = Field(None, description="What to try after a resource stop. Not hashed.")
    playout: Playout = Field(
        Playout(),
        description=(
            "Limits on what a listener hears, judged on the successful warm cases. A miss rejects a "
            "complete run, and stops nothing."
        ),
    )
    service: Service = Field(Service(), description="What the service must do. The trials hold it to this.")
    codec: Codec = Field(Codec(), description="How a `codec-ws` stream's tokens become audio.")
    compatibility: Compatibility = Field(
        Compatibility(), description="A test of whether the server streams, and source files to hash."
    )
    attestation: Attestation | None = Field(
        None, description="Proof of which model is loaded, read before and after the cold request."
    )
    load: Load = Field(Load(), description="Phases with many requests at once, after the warm cases.")
    transcription: Transcription = Field(
        Transcription(), description="Whether a run ends by transcribing its speech, and with which recogniser."
    )
    voice: Voice = Field(Voice(), description="Who should speak.")
    promotion: Policy = Field(Policy(), description="The policy: what a run must show to be promotable.")

    @field_validator("corpus_encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is not None:
            encoding_named(name)
        return name

    @model_validator(mode="after")
    def _has_the_right_kind_of_command(self) -> Self:
        server, engine = self.server, self.request.engine_class
        if engine.runs_the_command and (server.url or server.port or server.stop_command):
            raise ValueError('protocol "command" runs server.command, and takes no url, port or stop_command')
        is_for_one_text = any("{text}" in word or "{output}" in word for word in server.command or ())
        if is_for_one_text and not (engine.runs_the_command or server.port or "{port}" in repr(server)):
            raise ValueError('server.command speaks one text and is no server; set request.protocol = "command"')
        for fault in engine.faults_in_command(server.command or (), self.request.format):
            raise ValueError(f"server.command: {fault}")
        return self

    @model_validator(mode="after")
    def _fits_its_protocol(self) -> Self:
        protocol, engine = self.request.protocol, self.request.engine_class
        if (url := urlsplit(self.server.url or "")).scheme not in ("", *engine.url_schemes):
            others = _protocols_where(lambda other: url.scheme in other.url_schemes)
            raise ValueError(
                f'with protocol "{protocol}", server.url should start with {engine.url_schemes[0]}://; '
                f"for {url.scheme}://, set request.protocol to {others}"
            )
        if url.scheme not in ("", *HTTP_SCHEMES) and (url.path or not url.port):
            raise ValueError(f'server.url should end in its port, like "{url.scheme}://127.0.0.1:10200"')
        if "http" not in engine.url_schemes and (key := next(self._keys_for_http(), None)):
            raise ValueError(f'{key} is for a server that speaks HTTP; with protocol "{protocol}", remove it')
        if self.codec.beyond_defaults() and not engine.sends_codec_tokens:
            raise ValueError('[codec] goes with request.protocol = "codec-ws"')
        if self.compatibility.streaming_probe and not engine.supports_streaming_probe:
            raise ValueError(f"compatibility.streaming_probe is for HTTP; {protocol}'s cases show how it streams")
        return self

    def _keys_for_http(self) -> Iterator[str]:
        yield from (f"server.{key}" for key in ("ready_path", "setup", "allocator_path") if getattr(self.server, key))
        yield from (f"request.{key}" for key in ("api_key_env", "headers", "headers_env") if getattr(self.request, key))
        if self.attestation:
            yield "[attestation]"

    @model_validator(mode="after")
    def _names_the_attested_model(self) -> Self:
        if self.attestation and not (self.attestation.expect or isinstance(self.request.body.get("model"), str)):
            raise ValueError("attestation.expect should name the model, as request.body has no model")
        return self

    @property
    def wants_speech_checks(self) -> bool:
        """Whether its policy or its reference voice asks for the checks of `transcribe`."""
        return self.promotion.max_error_percent is not None or bool(self.voice.reference)

    def as_typed(self) -> dict[str, Any]:
        """What an arm file would hold to give this arm."""
        typed = self.model_dump(mode="json", exclude_unset=True)
        typed["gates"] = {name: _spelled(name, limit) for name, limit in self.gates}
        typed.setdefault("request", {})["max_response_size"] = spell_size(self.request.max_response_size)
        return typed


def tables_in(table: type[Table]) -> dict[str, type[Table]]:
    """The tables inside this one, by key: whether the key holds one table, a list of them or a table of them."""
    return {
        key: kind
        for key, field in table.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, Table)
    }


def table_at(place: Sequence[str | int]) -> type[Table]:
    """The model of the innermost table on the way to `place`."""
    table: type[Table] = Arm
    for step in place:
        table = tables_in(table).get(str(step), table)
    return table


def _spelled(gate: str, limit: float | None) -> str | float:
    if limit is None:
        return "off"
    return limit if ALL_GATES[gate].is_percent else spell_size(int(limit))
