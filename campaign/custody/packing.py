"""A run as a zip, packed block by block, so that no copy of it fills memory."""

import io
import zipfile
from collections.abc import Iterable, Iterator

from campaign.evidence.bundle import Bundle
from campaign.support.errors import CampaignError

_BLOCK_BYTES = 256 * 1024


def zipped(bundle: Bundle, names: Iterable[str]) -> Iterator[bytes]:
    """Refuses at once, before the first block is asked for."""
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
    """Cannot seek, so zipfile writes each size after its content and never goes back to what was sent."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def take(self) -> bytes:
        content = self.getvalue()
        self.seek(0)
        self.truncate()
        return content
