"""What `daemon` prints."""

from campaign.cli.output import Output
from campaign.daemon.models import Status
from campaign.daemon.paths import LOG, socket_path
from campaign.support.home import home_folder


def show_started(output: Output, status: Status, *, is_detached: bool) -> None:
    if output.as_json:
        output.json(status.model_dump(mode="json"))
        return
    screen = output.out
    screen.field("Daemon", f"running as process {status.pid}" + ("; its queue is paused" if status.paused else ""))
    screen.field("Socket", socket_path(), wrap=False)
    if is_detached:
        screen.field("Log", home_folder() / LOG, wrap=False)
    if status.web_url:
        screen.field("Web page", status.web_url, wrap=False)


def show_stopped(output: Output, status: Status) -> None:
    lines = ["the daemon has stopped"]
    if status.running:
        lines.append(f"{status.running.id} ({status.running.arm}) goes on to its end")
    if status.queued or status.schedules:
        waiting = f"{len(status.queued)} queued job(s) and {len(status.schedules)} schedule(s)"
        lines.append(f"{waiting} wait for the next daemon")
    output.result(status.model_dump(mode="json"), *lines)
