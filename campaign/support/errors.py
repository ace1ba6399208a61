"""The errors that users see."""


class CampaignError(Exception):
    """A request that cannot be carried out. The message names the thing, the fact and the next step."""


class NotFound(CampaignError):
    """No job or schedule has that id."""


class HostBusy(CampaignError):
    """The same request may succeed later: another run is going, or memory is short."""


class UnsealedRun(CampaignError):
    """A run was made, and its assessment could not be written. Recovery can still seal it."""
