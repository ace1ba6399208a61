"""The daemon's web page: the queue, past runs, and a run as it goes."""

from campaign.daemon.web.app import build_web_app

__all__ = ["build_web_app"]
