"""Starting the daemon in the background, stopping it, and defining it as a service."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import DaemonOptions, Status
from campaign.daemon.paths import LOCK, LOG, open_private
from campaign.daemon.service_files import launchd_plist, systemd_unit
from campaign.evidence.keys import key_path
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.home import home_folder
from campaign.support.protected_folders import why_launchd_is_denied

_PATIENCE_S = 120


def start_detached(options: DaemonOptions) -> Status:
    """Start a daemon that outlives this terminal, and wait until it answers."""
    client = Daemon()
    deadline = time.monotonic() + _PATIENCE_S
    with open_private(LOG) as log:
        start = log.seek(0, os.SEEK_END)
        nowhere = subprocess.DEVNULL
        child = subprocess.Popen(_command(options), stdin=nowhere, stdout=nowhere, stderr=log, start_new_session=True)
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(NoDaemon):
                status = client.status()
                if status.pid == child.pid:
                    return status
            time.sleep(0.05)
        child.kill()
        log.seek(start)
        logged = log.read().decode(errors="replace").splitlines()
    errors = [line.removeprefix("campaign: ") for line in logged if line.startswith("campaign: ")]
    raise CampaignError(errors[-1] if errors else f"the daemon did not start; see {home_folder() / LOG}")


def stop_daemon() -> Status:
    """Stop the daemon, and wait until it has gone. Returns its last status."""
    status = Daemon().control("stop")
    with open_private(LOCK) as lock:
        if not try_lock(lock.fileno(), patience_s=_PATIENCE_S):
            raise CampaignError(f"the daemon, process {status.pid}, was told to stop and has not")
    return status


def service_definition(options: DaemonOptions, manager: str, tell: Callable[[str], None]) -> str:
    """The file with which systemd or launchd would run the daemon, in this folder and with this PATH."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "CAMPAIGN_HOME": str(home_folder())}
    if "CAMPAIGN_SIGNING_KEY" in os.environ:
        env["CAMPAIGN_SIGNING_KEY"] = os.environ["CAMPAIGN_SIGNING_KEY"]
    open_private(LOG).close()  # a service manager makes no folders, and would make the log readable to all
    command, log = _command(options), str(home_folder() / LOG)
    if manager != "launchd":
        return systemd_unit(command, os.getcwd(), env, log)
    if denial := why_launchd_is_denied([".", log, options.runs_dir, key_path(options.key), sys.executable, __file__]):
        tell(f"this agent will not start as things are: {denial}")
    return launchd_plist(command, os.getcwd(), env, log, may_be_denied=bool(denial))


def _command(options: DaemonOptions) -> list[str]:
    """The command that runs such a daemon in the foreground."""
    command = [sys.executable, "-P", "-m", "campaign", "daemon", "--runs-dir", str(options.runs_dir.absolute())]
    command += ["--settle", f"{options.settle_s:g}", "--settle-limit", f"{options.settle_limit_s:g}"]
    if options.key:
        command += ["--key", str(options.key.absolute())]
    if options.http:
        host, port = options.http
        command += ["--http", f"{host}:{port}"]
    return command
