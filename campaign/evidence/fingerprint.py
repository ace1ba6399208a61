"""fingerprint.json: the files and packages that really served."""

from typing import Literal

from pydantic import Field

from campaign.evidence.base import Record

Moment = Literal["ready", "cold", "end"]  # when the server is looked at: once ready, after the cold and the last case


class _ReadFile(Record, frozen=True):
    path: str  # for people and for `check`, and never hashed
    content: str  # its SHA-256, or "N bytes" for a file that was not read

    @property
    def is_hashed(self) -> bool:
        return not self.content.endswith(" bytes")


class NamedFile(_ReadFile, frozen=True):
    """A file that the arm points at."""

    key: str  # where the arm names it, as in "vars.voices/en/amy.onnx"; the same wherever the file is kept


class SeenFile(_ReadFile, frozen=True):
    """A file that the arm does not point at, and that the server's processes held, mapped or were started with."""

    first_seen: Moment


class ChangedFile(Record, frozen=True):
    """A model, a program or a package that was replaced while the run went on."""

    path: str
    content: str | None  # afterwards; null if it was gone


class Software(Record, frozen=True):
    """The versions that served. Where processes serve from several environments, commas join them."""

    python: str | None = None
    packages: dict[str, str] = {}


class ServingPython(Record, frozen=True):
    """A Python that served and was not the command's own, as behind a wrapper. For `check`, and never hashed."""

    program: str
    folders: list[str]  # that it takes packages from; the first that has one wins


class ContainerImage(Record, frozen=True):
    """The image of the server's container."""

    name: str  # as the container was started with it; a tag may move
    id: str  # the digest that the engine knows it by
    repo_digests: list[str]  # by which a registry knows it; none for an image that was built here


class Fingerprint(Record, frozen=True):
    """What served. It is written before the launch, and again once the server is down."""

    format_version: Literal[1] = 1
    variables: dict[str, str] = {}  # those that are neither paths nor secrets
    files: list[NamedFile] = []
    launched: Software = Software()  # as the command's own program has it
    image: ContainerImage | None = Field(None, exclude_if=lambda image: image is None)
    looks: list[Moment] = []
    serving: Software | None = None  # null unless the server's processes were seen
    pythons: list[ServingPython] = Field([], exclude_if=lambda pythons: not pythons)
    is_of_a_client: bool = Field(False, exclude_if=lambda is_so: not is_so)  # the command asks a service for the speech
    seen_files: list[SeenFile] = []
    written: list[str] = []  # the keys of files that were left out because a server writes them
    changed_during_run: list[ChangedFile] = []
    not_covered: list[str] = []
    # These three say how the server came by its files. They are for `check` and `export`, and never hashed.
    folder: str | None = Field(None, exclude_if=lambda folder: folder is None)  # that it started in
    links: dict[str, str] = Field({}, exclude_if=lambda links: not links)  # that led to what it was seen to use
    inherited: dict[str, str] | None = Field(None, exclude_if=lambda inherited: inherited is None)  # pass_env masked

    @property
    def is_whole(self) -> bool:
        """Whether the server was still seen after its last case."""
        return "end" in self.looks

    @property
    def every_file(self) -> list[NamedFile | SeenFile]:
        return [*self.files, *self.seen_files]

    @property
    def software(self) -> Software:
        return self.serving or self.launched
