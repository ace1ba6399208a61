"""`[voice]`: who should speak. A run holds only the hash of a reference recording, and the home folder its place."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from campaign.arms.fields import Table, Text
from campaign.corpora.case_files import LARGEST_FILE_BYTES
from campaign.support.errors import CampaignError
from campaign.support.file_hashes import sha256_of_file
from campaign.support.home import home_folder, make_home
from monitors.sizes import round_size

_LINKS = "references"
_CLIPS_OF_A_RUN = 16
_SHORTEST_S = 3


class Voice(Table):
    reference: Text | None = Field(
        None,
        min_length=1,
        description=(
            "A recording of 3 s or more (WAV, FLAC, Ogg or MP3), or a run's folder, relative to the arm file. "
            "`transcribe` flags clips by another speaker. Its content is hashed, and is never copied into the run."
        ),
    )


def reference_files(path: Path) -> dict[str, Path]:
    """The recordings that a file or a run's folder stands for, by hash. Raises CampaignError."""
    import soundfile

    if not path.exists():
        raise CampaignError(f"there is no file or run's folder {path}")
    files = sorted(path.glob("audio/request-*.16k.wav"))[:_CLIPS_OF_A_RUN] if path.is_dir() else [path]
    if not files:
        raise CampaignError(f"{path} holds no run's audio; name a recording, or a run's folder")
    try:
        by_hash = {sha256_of_file(file): file.absolute() for file in files}
        if any(file.stat().st_size > LARGEST_FILE_BYTES for file in files):
            raise CampaignError(f"{path} is over the limit of {round_size(LARGEST_FILE_BYTES)}; use a shorter clip")
        seconds = sum(soundfile.info(os.fsencode(file)).duration for file in files)
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
    except soundfile.LibsndfileError:
        raise CampaignError(f"{path} is not WAV, FLAC, Ogg or MP3 audio; convert it, or unpack a run's zip") from None
    if seconds < _SHORTEST_S:
        raise CampaignError(f"{path} lasts {seconds:.1f} s, and a speaker takes {_SHORTEST_S} s to recognise")
    return by_hash


def remember_files(files: Mapping[str, Path]) -> None:
    """Notes where each recording is, for a later `transcribe`. That reports one it cannot find, so this never fails."""
    with suppress(OSError, CampaignError):
        for sha256, path in files.items():
            if recall_file(sha256) is None:
                link = make_home(_LINKS) / sha256
                link.unlink(missing_ok=True)
                link.symlink_to(path)


def recall_file(sha256: str) -> Path | None:
    """The recording with this hash, if a run on this machine named it and it is unchanged."""
    link = home_folder() / _LINKS / Path(sha256).name  # the hash may come from a stranger's run
    with suppress(OSError, ValueError):
        return link if sha256_of_file(link) == sha256 else None
    return None
