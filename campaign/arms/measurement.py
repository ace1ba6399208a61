"""The tables of an arm that say how its speech is measured: limits, decoding, probes and load."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from campaign.arms.fields import Json, Positive, Route, Seconds, Sha256, Table, Text, matching
from campaign.corpora.corpus import LONGEST_TEXT

MOST_IN_FLIGHT = 512

FunctionName = Annotated[str, matching(r"[^\W\d][\w.]*:[^\W\d][\w.]*", 'should look like "my_module:make_decoder"')]
Concurrency = Annotated[StrictInt, Field(ge=1, le=MOST_IN_FLIGHT)]
LineNumber = Annotated[StrictInt, Field(ge=1, le=10_000_000)]


class Playout(Table):
    """Limits on what a listener hears. They block promotion, and stop nothing."""

    max_p95_audible_ttfa_ms: Positive | None = Field(
        None, description="The 95th percentile of the time to first sound."
    )
    max_stall_ms: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="The longest single stall of any case. 0 allows none."
    )
    max_rtf: Positive | None = Field(None, description="The slowest case's real-time factor.")


class Service(Table):
    listeners: Concurrency | None = Field(
        None,
        description=(
            "How many it must serve at once, within `[playout]`. Unset, overlapping requests may wait or be "
            "refused, and must not corrupt each other. With 1, none overlap."
        ),
    )
    requests: StrictInt = Field(
        10_000,
        ge=1,
        le=10**12,
        description="To be served before a leak would add 8 GiB, or reach a gate or the limit on open files.",
    )
    real_time: bool = Field(True, description="False for batch work, where speech may come slower than it plays.")
    text_characters: StrictInt | None = Field(
        None, ge=1, le=LONGEST_TEXT, description="The longest text that it must speak. Default: the corpus's longest."
    )
    max_interrupt_ms: Positive | None = Field(
        None, description="The most that a cancelled request may delay the next one's first sound."
    )
    idle_s: Seconds | None = Field(
        None, description="After so long unused, the next request must still succeed, within `[playout]`."
    )


class Codec(Table):
    decoder: FunctionName | None = Field(
        None, description="`module:callable`, imported from the arm's folder or the interpreter's packages."
    )
    python: Text = Field(
        "{python}",
        min_length=1,
        description="The interpreter that runs the decoder. It needs numpy, and nothing of ours.",
    )
    schedule: list[Annotated[StrictInt, Field(ge=1, le=10_000)]] = Field(
        [2, 4, 8, 16, 25],
        min_length=1,
        description="Frames in each decode. The last number repeats, and takes over at the end of a sentence.",
    )


class Source(Table):
    path: Text | None = Field(None, min_length=1, description="A file, relative to the arm file.")
    package_file: Text | None = Field(None, min_length=1, description="Or one among the server's Python packages.")
    lines: list[tuple[LineNumber, LineNumber]] = Field(
        [], max_length=100, description="Ranges that are hashed too, like `[[168, 187]]`."
    )
    sha256: Sha256 | None = Field(
        None,
        description="The file's hash when the note was written. `matches_declared_sha256` says whether it still is.",
    )
    note: str | None = Field(None, description="What those lines show.")

    @model_validator(mode="after")
    def _one_file(self) -> Self:
        if (self.path is None) == (self.package_file is None):
            raise ValueError("give either path or package_file")
        if any(last < first for first, last in self.lines):
            raise ValueError("each range of lines should be [first, last]")
        return self


class Compatibility(Table):
    streaming_probe: bool = Field(
        False, description="Send the longest text once more, as a stream, after everything else."
    )
    probe_body: dict[str, Json] = Field({"stream": True}, description="What the probe changes in request.body.")
    sources: list[Source] = Field(
        [],
        max_length=100,
        description=(
            "Files of the server to hash before the launch; a missing one gets a null hash. They configure "
            "nothing, so they stay out of the frozen hash."
        ),
    )

    @model_validator(mode="after")
    def _is_used(self) -> Self:
        if "probe_body" in self.beyond_defaults() and not self.streaming_probe:
            raise ValueError("probe_body goes with streaming_probe = true")
        return self


class Attestation(Table):
    path: Route = Field(description="A route that lists the loaded models, as JSON.")
    field: str = Field("data.id", min_length=1, description="Where the names are. Dots reach into objects and lists.")
    expect: Text | None = Field(
        None, min_length=1, description="The name that should be there. Default: `request.body.model`."
    )


class Load(Table):
    concurrency: list[Concurrency] = Field(
        [],
        max_length=50,
        description="A phase for each number: so many clients, each sending again when its answer ends.",
    )
    arrivals_per_s: list[Annotated[Positive, Field(le=1000)]] = Field(
        [],
        max_length=50,
        description="A phase for each rate, with Poisson arrivals. Requests go out when due, whatever is open.",
    )
    duration_s: Seconds = Field(30.0, description="Measured time in each of those phases.")
    warmup_s: float = Field(10.0, ge=0, le=3600, description="Unmeasured time before each phase.")
    seed: StrictInt = Field(0, description="Fixes the arrivals and the order of the texts, on any host.")
    soak_s: Seconds | None = Field(
        None, description="The length of a last phase, which also gives the slope of the server's memory."
    )
    soak_concurrency: Concurrency = Field(1, description="The clients in that phase.")

    @property
    def has_phases(self) -> bool:
        return bool(self.concurrency or self.arrivals_per_s or self.soak_s)

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.beyond_defaults() and not self.has_phases:
            raise ValueError("there is no phase; set concurrency, arrivals_per_s or soak_s")
        return self
