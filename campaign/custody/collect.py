"""Copying a run out: the signed pair to a folder, or everything to a zip."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from campaign.custody.publishing import public_names, require_current, require_publishable, require_unguessable
from campaign.evidence import records
from campaign.evidence.bundle import Bundle
from campaign.evidence.runs import can_be_signed, is_zip, load_assessment, open_run, require_outside_runs, whole_run
from campaign.support.errors import CampaignError
from campaign.support.files import whole_file, write_whole

_BLOCK_BYTES = 256 * 1024


class Collected(NamedTuple):
    """The files that were copied, and those that a public copy left out."""

    files: list[str]
    withheld: list[str]


def collect_run(source: Path, output: Path, *, public: bool) -> Collected:
    """Copies a whole run to a zip, or its signed pair to a folder. `public` withholds what is private."""
    source = whole_run(source)
    load_assessment(source)  # refuses what is no sealed run
    if not can_be_signed(source):
        raise CampaignError(f"{source}: collect takes a run folder, its {records.ASSESSMENT}, or a .zip")
    if output.resolve().is_relative_to(source.resolve()):
        raise CampaignError(f"{output} is inside the run, where it would count as added evidence; choose another place")
    require_outside_runs(output)
    try:
        with open_run(source) as bundle:
            if public:
                require_current(bundle)
            copy = _to_zip if is_zip(output) else _to_folder
            return copy(bundle, output, public=public)
    except OSError as error:
        raise CampaignError(f"{output}: {error.strerror}") from None


def _to_folder(bundle: Bundle, output: Path, *, public: bool) -> Collected:
    if public:
        require_publishable(bundle, records.PAIR)
        require_unguessable(bundle)
    pair = {name: bundle.read(name) for name in sorted(records.PAIR)}
    for name, content in pair.items():
        if (output / name).exists() and (output / name).read_bytes() != content:
            raise CampaignError(
                f"{output / name} exists, and is another run's or an earlier one of this run; choose another folder"
            )
    output.mkdir(parents=True, exist_ok=True)
    for name, content in pair.items():
        write_whole(output / name, content)
    return Collected(list(pair), [])


def _to_zip(bundle: Bundle, output: Path, *, public: bool) -> Collected:
    if output.exists():
        raise CampaignError(f"{output} exists; remove it or choose another name")
    names = [*sorted(records.PAIR), *bundle.evidence_names()]
    kept = public_names(bundle) if public else names
    if public:
        require_publishable(bundle, kept)
    blocks = zipped(bundle, kept)
    output.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(output) as file:
        file.writelines(blocks)
    return Collected(kept, sorted(set(names) - set(kept)))


def zipped(bundle: Bundle, names: Iterable[str]) -> Iterator[bytes]:
    """Packs these files as a zip, block by block. An irregular run is refused before the first block is asked for."""
    if bundle.irregular:
        raise CampaignError(f"{bundle.irregular[0]!r} in the run is not a plain file; `campaign verify` says more")
    return _blocks(bundle, names)


def _blocks(bundle: Bundle, names: Iterable[str]) -> Iterator[bytes]:
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in names:
            with bundle.open(name) as content, archive.open(name, "w") as member:
                while block := content.read(_BLOCK_BYTES):
                    member.write(block)
                    yield outbox.take()
    yield outbox.take()


class _Outbox(io.BytesIO):
    """A buffer that cannot seek, so zipfile writes each size after its content and never goes back to what was sent."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def take(self) -> bytes:
        content = self.getvalue()
        self.seek(0)
        self.truncate()
        return content
