"""`daemon`: in the foreground, detached, stopped, or as a service definition."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from campaign.cli.options import Address
from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import Status
from campaign.daemon.paths import LOCK, LOG, open_private, socket_path
from campaign.daemon.service_files import launchd_plist, systemd_unit
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.home import home_folder
from campaign.views.terminal.output import Screen

_PATIENCE_S = 120


class DaemonArguments(NamedTuple):
    detach: bool
    stop: bool
    print_unit: str | None
    http: Address | None
    settle: float
    settle_limit: float
    key: Path | None
    runs_dir: Path
    json: bool


def daemon(arguments: DaemonArguments, out: Screen) -> int:
    def announce(status: Status) -> None:
        if arguments.json:
            out.write(pretty_json(status.model_dump(mode="json")))
            return
        out.field("Daemon", f"running as process {status.pid}" + ("; its queue is paused" if status.paused else ""))
        out.field("Socket", socket_path(), wrap=False)
        if arguments.detach:
            out.field("Log", home_folder() / LOG, wrap=False)
        if status.web_url:
            out.field("Web page", status.web_url, wrap=False)

    if arguments.stop:
        _stop(arguments, out)
    elif arguments.print_unit:
        unit = _unit(arguments)
        out.write(pretty_json({"unit": unit}) if arguments.json else unit)
    elif arguments.detach:
        announce(_detach(arguments))
    else:
        from campaign.daemon.serve import DaemonOptions, serve

        serve(
            DaemonOptions(arguments.runs_dir, arguments.key, arguments.http, arguments.settle, arguments.settle_limit),
            announce,
        )
    return 0


def _foreground_command(arguments: DaemonArguments) -> list[str]:
    command = [sys.executable, "-P", "-m", "campaign", "daemon", "--runs-dir", str(arguments.runs_dir.absolute())]
    command += ["--settle", f"{arguments.settle:g}", "--settle-limit", f"{arguments.settle_limit:g}"]
    command += ["--key", str(arguments.key.absolute())] if arguments.key else []
    return command + (["--http", "{}:{}".format(*arguments.http)] if arguments.http else [])


def _detach(arguments: DaemonArguments) -> Status:
    client, deadline = Daemon(), time.monotonic() + _PATIENCE_S
    with open_private(LOG) as log:
        start = log.seek(0, os.SEEK_END)
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(
            _foreground_command(arguments), stdin=quiet, stdout=quiet, stderr=log, start_new_session=True
        )
        while child.poll() is None and time.monotonic() < deadline:
            try:
                if (status := client.status()).pid == child.pid:
                    return status
            except NoDaemon:
                pass
            time.sleep(0.05)
        child.kill()
        log.seek(start)
        said = [line for line in log.read().decode(errors="replace").splitlines() if line.startswith("campaign: ")]
    raise CampaignError(
        said[-1].removeprefix("campaign: ") if said else f"the daemon did not start; see {home_folder() / LOG}"
    )


def _stop(arguments: DaemonArguments, out: Screen) -> None:
    status = Daemon().tell("stop")
    with open_private(LOCK) as lock:
        if not try_lock(lock.fileno(), patience_s=_PATIENCE_S):
            raise CampaignError(f"the daemon, process {status.pid}, was told to stop and has not")
    if arguments.json:
        out.write(pretty_json(status.model_dump(mode="json")))
        return
    out.line("the daemon has stopped")
    if status.running:
        out.line(f"{status.running.id} ({status.running.arm}) goes on to its end")
    if status.queued or status.schedules:
        out.line(f"{len(status.queued)} queued job(s) and {len(status.schedules)} schedule(s) wait for the next daemon")


def _unit(arguments: DaemonArguments) -> str:
    env = {"PATH": os.environ.get("PATH", os.defpath), "CAMPAIGN_HOME": str(home_folder())}
    env |= {name: os.environ[name] for name in ("CAMPAIGN_SIGNING_KEY",) if name in os.environ}
    open_private(LOG).close()  # a service manager makes no folders, and would make the log readable to all
    write = launchd_plist if arguments.print_unit == "launchd" else systemd_unit
    return write(_foreground_command(arguments), os.getcwd(), env, str(home_folder() / LOG))
