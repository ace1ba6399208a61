"""A run's files, for a browser. Nothing is served but plain files inside the run's folder."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response, StreamingResponse

from campaign.custody.collect import zipped
from campaign.custody.publishing import public_names, require_current, require_publishable, shareable_names
from campaign.evidence import records
from campaign.evidence.bundle import open_bundle
from campaign.evidence.runs import state_of
from campaign.support.errors import CampaignError

_AUDIO_NAME = re.compile(r"(?:request|sample)-[0-9]+\.\w+\.wav")


def document(folder: Path, name: str) -> Response:
    """The assessment or its signature, as `verify` sees it: a step on its way in may hold the newest."""
    with open_bundle(folder) as files:
        if name not in files.names:
            raise HTTPException(404, f"this run has no {name}")
        require_publishable(files, [name])
        return attachment(name, files.read(name))


def attachment(name: str, content: bytes) -> Response:
    """A file to save, which no browser takes for a page of ours."""
    return Response(content, media_type="application/octet-stream", headers=_saved_as(name))


def _saved_as(name: str) -> dict[str, str]:
    return {"content-disposition": f"attachment; filename*=utf-8''{quote(name)}"}


def audio(folder: Path, name: str) -> Response:
    """A clip. It is always typed as sound, whatever a server put in the file."""
    if not _AUDIO_NAME.fullmatch(name):
        raise HTTPException(404, "this run has no such audio")
    return FileResponse(_plain_file(folder, f"{records.AUDIO}/{name}"), media_type="audio/wav")


def bundle(folder: Path) -> Response:
    """The run without secrets or listeners' names, packed as it is sent, so that no copy fills memory or the disk."""
    if state_of(folder) != "sealed":
        raise CampaignError("this run has no assessment yet")
    with open_bundle(folder) as files:  # of a folder, only a listing: it stays usable
        require_current(files)
        require_publishable(files, public_names(files))
        blocks = zipped(files, sorted(files.names & shareable_names(files)))
    return StreamingResponse(blocks, media_type="application/zip", headers=_saved_as(f"{folder.name}.zip"))


def _plain_file(folder: Path, name: str) -> Path:
    path = folder.resolve() / name
    if os.path.realpath(path) != str(path) or not os.path.isfile(path):
        raise HTTPException(404, f"this run has no {name}")
    return path
