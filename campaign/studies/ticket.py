"""One attempt at an arm, in a process of its own, because a run takes over its process's signals and children.

The two sides share a private folder, so that whoever comes after a crash can still learn what became of the attempt.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from campaign.evidence.runs import state_of
from campaign.supervisor.recovery import recover_all
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole
from campaign.support.home import home_folder, make_home
from monitors.probes import process_table
from monitors.tree import Tree

_TICKETS = "attempts"
Process = tuple[str, int, int | None]  # the boot, the pid and when it began


class Pause(BaseModel, frozen=True):
    """What must be over before the run begins."""

    settle_s: float
    settle_limit_s: float
    free_before: float | None = None  # the free memory that should come back
    after: Process | None = None  # an attempt whose worker was lost, and which may still be taking its server down


class News(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    said: list[str] = []
    free_before: float | None = None
    unsettled: str | None = None
    folder: Path | None = None
    refusal: str | None = None

    @property
    def sealed(self) -> Path | None:
        return self.folder if self.folder and state_of(self.folder) == "sealed" else None


def new_ticket_name() -> str:
    return os.urandom(8).hex()


def is_alive(process: Process) -> bool:
    boot, pid, started = process
    return started is not None and boot == (table := process_table()).boot_id() and table.started(pid) == started


class Ticket:
    def __init__(self, name: str) -> None:
        if not (name.isascii() and name.isalnum()):
            raise CampaignError(f"{name!r} is not the name of an attempt")
        self.name, self.folder = name, home_folder() / _TICKETS / name
        self.request = self.folder / "request.json"
        self._news, self._lock = self.folder / "news.json", self.folder / "process"

    def make_folder(self) -> None:
        (make_home(_TICKETS) / self.name).mkdir(mode=0o700, exist_ok=True)

    def case_file(self, sha256: str, suffix: str) -> Path:
        """Where a host of a fleet keeps one. A server may go by the suffix."""
        return self.folder / Path(sha256 + suffix).name

    def start(self, module: str, request: str) -> "subprocess.Popen[bytes]":
        """A ticket starts once. Its run is interrupted when the returned process's input closes, as it does with us."""
        try:
            self.make_folder()
            with self._lock.open("x") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                write_whole(self.request, request.encode())
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", module, self.name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,  # or a Ctrl-C would reach it twice: from the terminal, and from us
                )
                table = process_table()
                json.dump([table.boot_id(), child.pid, table.started(child.pid)], lock)
        except OSError as error:
            raise CampaignError(f"{self.folder}: {error.strerror}; free some space, or set CAMPAIGN_HOME") from None
        return child

    def is_going(self) -> bool:
        with suppress(FileNotFoundError), self._lock.open("rb") as lock:
            return not try_lock(lock.fileno())
        return False

    def process(self) -> Process | None:
        with suppress(OSError, ValueError):
            boot, pid, started = json.loads(self._lock.read_bytes())
            return boot, pid, started
        return None

    def interrupt(self) -> None:
        if (process := self.process()) and is_alive(process):
            tree = Tree(process_table())
            tree.members = {process[1]: process[2] or 0}
            tree.send(signal.SIGTERM)
            tree.send(signal.SIGCONT)

    def news(self) -> News:
        with suppress(OSError, ValueError):
            return News.model_validate_json(self._news.read_bytes())
        return News()

    def post(self, **changes: object) -> None:
        write_whole(self._news, self.news().model_copy(update=changes).model_dump_json().encode())

    def last_news(self) -> News:
        """Once the process has gone. A run that it left unsealed is recovered first."""
        news = self.news()
        if news.folder and not news.sealed:
            said = [found.message for found in recover_all(news.folder.parent) if found.status != "running"]
            return news.model_copy(update={"said": news.said + said})
        return news

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
