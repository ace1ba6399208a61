"""What two engines make of the paths that they are given: espeak-ng cuts long ones, and mlx-audio reads their names."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from campaign.arms.model import Arm
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content
from campaign.support.home import make_home

_ESPEAK_PATH_BYTES = 159  # it copies the path of its data into a buffer of 160
_SNAPSHOT = re.compile(r"/models--[^/]+?--(?P<name>[^/]+)/snapshots/[^/]+$")


def why_espeak_cannot_start(arm: Arm, program: str, system: str = sys.platform) -> str | None:
    """Why the espeak-ng inside Piper or Kokoro would not find its data in `program`'s environment. None if it would."""
    words = repr((arm.server.command, [Path(asset.path).name for asset in arm.assets.values() if asset.path])).lower()
    packages = ["piper"] * ("piper" in words and system == "darwin") + ["espeakng_loader"] * ("kokoro" in words)
    environment = Path(program).parent.parent
    for package in packages:
        for data in environment.glob(f"lib/python*/site-packages/{package}/espeak-ng-data"):
            if (excess := len(os.fsencode(data.resolve())) - _ESPEAK_PATH_BYTES) > 0:
                return (
                    f"espeak-ng cannot open its data at a path of over {_ESPEAK_PATH_BYTES} bytes; "
                    f"make the environment {environment} again at a path that is at least {excess} shorter"
                )
    return None


def reads_folder_names(arm: Arm) -> bool:
    """Whether the server may be mlx-audio, which picks a model's class by the last part of its path."""
    return "mlx" in repr((arm.server.command, arm.assets)).lower()


def named_after_its_repository(folder: Path) -> Path:
    """For a Hugging Face snapshot, whose name is a commit, a link to it that has its repository's name."""
    if not (snapshot := _SNAPSHOT.search(str(folder))):
        return folder
    link = make_home("snapshots") / sha256_of_content(ascii(folder.absolute()))[:16] / snapshot["name"]
    try:
        link.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(folder.absolute())
    except OSError as error:
        raise CampaignError(f"{link}: {error.strerror}; free some space, or set CAMPAIGN_HOME") from None
    return link
