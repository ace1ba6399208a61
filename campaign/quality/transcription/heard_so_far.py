"""What has been heard of a run so far. It is kept in our own folder, as a run holds only finished evidence."""

import json
from contextlib import suppress
from typing import Any

from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content
from campaign.support.home import make_home

_FORMAT_VERSION = 1


class HeardSoFar:
    """Lets an interrupted transcription carry on.

    A JSON line for each clip. One that was cut off, or is of another version, is simply heard again.
    """

    def __init__(self, run_id: str, recogniser: dict[str, Any]) -> None:
        self._path = make_home("transcribing") / f"{sha256_of_content([run_id, recogniser])[:32]}.jsonl"
        self.heard: dict[tuple[str, str], str] = {}  # by request id and the audio's hash
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    row = json.loads(line)
                    if row["format_version"] == _FORMAT_VERSION and isinstance(row["heard"], str):
                        self.heard[row["request_id"], row["audio_sha256"]] = row["heard"]

    def add(self, request_id: str, audio_sha256: str, heard: str) -> None:
        self.heard[request_id, audio_sha256] = heard
        row = {"format_version": _FORMAT_VERSION, "request_id": request_id, "audio_sha256": audio_sha256}
        try:
            with self._path.open("a") as file:
                file.write("\n" + json.dumps(row | {"heard": heard}))  # first, so that it ends a line that was cut
        except OSError as error:
            raise CampaignError(f"{self._path}: {error.strerror}; free some space, or set CAMPAIGN_HOME") from None

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()
