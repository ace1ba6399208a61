"""This user's own folder: the signing key, the run lock and the notes that recovery needs."""

import os
from pathlib import Path

from platformdirs import user_data_path

from campaign.support.errors import CampaignError


def home_folder() -> Path:
    named = os.environ.get("CAMPAIGN_HOME")
    return Path(os.path.expanduser(named)).absolute() if named else user_data_path("campaign")


def make_home(subfolder: str = "") -> Path:
    try:
        home_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := home_folder() / subfolder).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise CampaignError(f"{error.filename}: {error.strerror}; set CAMPAIGN_HOME to a writable folder") from None
    return folder
