"""Qualify one text-to-speech server configuration under a memory guard. These names are the whole Python API."""

from typing import TYPE_CHECKING

from campaign._version import __version__

if TYPE_CHECKING:
    from campaign.api import CampaignError, Qualification, Run, Verification, load, qualify, run, verify

__all__ = ["CampaignError", "Qualification", "Run", "Verification", "__version__", "load", "qualify", "run", "verify"]


def __getattr__(name: str) -> object:
    """Late, so that the command line does not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module 'campaign' has no attribute {name!r}")
    from campaign import api

    return getattr(api, name)
