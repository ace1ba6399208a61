"""This user's own folder: the signing key, the run lock and the notes that recovery needs."""

import os
from pathlib import Path

from platformdirs import user_data_path

from campaign.support.errors import CampaignError


def home_folder() -> Path:
    """`$CAMPAIGN_HOME`, or else this user's data folder. It may not exist yet."""
    named = os.environ.get("CAMPAIGN_HOME")
    return Path(os.path.expanduser(named)).absolute() if named else user_data_path("campaign")


def make_home(subfolder: str = "") -> Path:
    """Makes the home folder and this folder in it, for this user alone, and returns the latter."""
    folder = home_folder() / subfolder
    try:
        home_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise CampaignError(f"{error.filename}: {error.strerror}; set CAMPAIGN_HOME to a writable folder") from None
    return folder
