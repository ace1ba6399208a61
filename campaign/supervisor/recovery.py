"""Cleaning up after runs that were cut off, and sealing them.

Recovery starts from this user's ledgers, never from what lies in a runs folder, so it cannot sign a stranger's files.
A run that cannot be sealed keeps its ledger, and holds up no other.
"""

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from campaign.custody.history import remember_run
from campaign.evidence import records
from campaign.evidence.base import Record
from campaign.evidence.bundle import open_bundle
from campaign.evidence.keys import signing_key
from campaign.evidence.reader import read_document, read_rows
from campaign.evidence.records import Ending, Readiness, Stop
from campaign.evidence.writer import staging_folder
from campaign.supervisor.address import ServerAddress
from campaign.supervisor.registry import LEDGER_VERSION, ledger_paths, try_lock
from campaign.supervisor.seal import clear_partial_files
from campaign.supervisor.seal_watchdog import PATIENCE_S, BrokenSeal, HungSeal, seal_in_child
from campaign.support.errors import CampaignError
from campaign.support.home import home_folder
from monitors.ledger import Ledger, add_to_ledger, leftovers, read_ledger
from monitors.link import SILENCE_LIMIT_S, Launch
from monitors.owner import is_stopped, run_stop_command_once
from monitors.probes import process_table
from monitors.server import TERM_GRACE_S
from monitors.trace import timestamp
from monitors.tree import Tree

_GUARD_PATIENCE_S = TERM_GRACE_S + 2 * SILENCE_LIMIT_S
_PATIENCE_IN_PASSING_S = 10  # for a seal that stands still, when other work is waiting
_TRIES_IN_PASSING = 2  # at a seal that crashes, before it is left to `campaign recover`


class Recovery(NamedTuple):
    run_id: str
    status: Literal["sealed", "cleaned", "running", "other_host", "failed"]
    message: str


class _LoggedEvent(Record, frozen=True, extra="allow"):
    event: str
    request_id: str | None = None


def stop_recipe(launch: Launch, secret_names: Sequence[str], address: ServerAddress) -> dict[str, Any] | None:
    """What recovery needs to run the stop command. Secrets are kept by name."""
    if not launch.stop_command:
        return None
    env = {name: value for name, value in launch.env.items() if name not in secret_names}
    return {"command": launch.stop_command, "cwd": launch.cwd, "env": env, "pass_env": secret_names, "address": address}


def recover_all(runs_dir: Path, *, insist: bool = False) -> Iterator[Recovery]:
    """Recovers each run that was cut off. Unless told to `insist`, it passes over a seal that hangs or crashes."""
    for path in ledger_paths():
        try:
            with open(os.open(path, os.O_RDWR | os.O_APPEND), "rb") as file:
                if recovery := _Recoverer(path, file.fileno(), runs_dir, insist=insist).recover():
                    yield recovery
        except Exception as error:  # one must not block every run
            if path.exists():  # else its owner finished while we looked
                yield Recovery(path.stem, "failed", f"{path.stem} could not be recovered: {str(error) or repr(error)}")


class _Recoverer:
    """Recovers the run of one ledger."""

    def __init__(self, path: Path, descriptor: int, runs_dir: Path, *, insist: bool) -> None:
        self._path, self._descriptor, self._runs_dir, self._insist = path, descriptor, runs_dir, insist
        self._name, self._table = path.stem, process_table()

    def recover(self) -> Recovery | None:
        name, ledger = self._name, read_ledger(self._descriptor)
        if ledger.facts.get("format_version") != LEDGER_VERSION:
            raise CampaignError(f"{self._path} is damaged, or from a newer release; upgrade campaign, or delete it")
        if ledger.facts["host"] != self._table.host_id() and ledger.facts["boot"] != self._table.boot_id():
            return Recovery(name, "other_host", f"{name} belongs to another host; recover it there")
        if ledger.is_alive("owner", self._table):
            return Recovery(name, "running", f"{name} was left alone: process {ledger.facts['owner'][0]} still owns it")
        held_by_guard = self._wait_out_the_guard(ledger)
        if not try_lock(self._descriptor, patience_s=_GUARD_PATIENCE_S):
            return Recovery(name, "running", f"{name} was left alone: another process still holds it")
        if not self._path.exists():
            return None
        ledger = read_ledger(self._descriptor)
        if "teardown" in ledger.facts:
            return self._conclude(ledger, ledger.facts["teardown"], cleaned=None)
        teardown, cleaned = self._clean_up(ledger._replace(members=ledger.members | held_by_guard))
        return self._conclude(ledger, teardown, cleaned)

    def _clean_up(self, ledger: Ledger) -> tuple[dict[str, Any], str]:
        """Kills what the run left. Returns the teardown's fields of an Ending, and the same in words."""
        tree = leftovers(ledger, self._table)
        killed = len(tree.members)
        left = tree.destroy()
        teardown = {"processes_left": left} | self._stop_outside_server(ledger)
        if scratch := ledger.facts.get("scratch"):
            shutil.rmtree(scratch, ignore_errors=True)
        if not left:  # the seal may have to wait, and what listens on the port by then is not this run's
            add_to_ledger(self._descriptor, teardown=teardown)
        words = f"{killed} leftover process(es) killed" if killed else "no process was left"
        words += f", and {left} would not die" if left else ""
        if teardown.get("port_still_open"):
            words += "; the server's port is still open after its stop_command, so stop it by hand"
        return teardown, words

    def _conclude(self, ledger: Ledger, teardown: dict[str, Any], cleaned: str | None) -> Recovery | None:
        """Seals the folder and removes the ledger. `cleaned` is None where an earlier recovery did the cleaning."""
        name, folder = self._name, self._folder(ledger)
        also = f"; {cleaned}" if cleaned else ""
        if not folder and "folder" in ledger.facts and "guard" in ledger.facts:  # moved, or on an unplugged disk
            advice = f"if it was moved, `campaign recover --runs-dir DIR` seals it{also}"
            return Recovery(name, "cleaned", f"{ledger.facts['folder']} is gone; {advice}") if cleaned else None
        if folder and not (folder / records.ASSESSMENT).exists():
            if why := self._try_to_seal(folder, ledger, teardown):
                advice = "its evidence is kept, and `campaign recover` tries again"
                return Recovery(name, "failed", f"{folder} could not be sealed: {why}; {advice}{also}")
            recovery = Recovery(name, "sealed", f"recovered and sealed {folder}{also}")
        else:
            recovery = Recovery(name, "cleaned", f"cleaned up after {name}, which has nothing to seal{also}")
        if folder and not remember_run(folder):
            why = f"its verdict cannot be written in {home_folder()}; make room there, and `campaign recover` does it"
            return Recovery(name, "failed", f"{folder} is sealed, but {why}{also}")
        self._path.unlink()
        return recovery

    def _try_to_seal(self, folder: Path, ledger: Ledger, teardown: dict[str, Any]) -> str | None:
        """Seals the folder in a child process. Returns why it could not."""
        failures, last_failure = ledger.facts.get("seal_failures", 0), ledger.facts.get("last_seal_failure")
        if failures >= _TRIES_IN_PASSING and not self._insist:
            return f"at the last try, {last_failure}"
        patience_s = PATIENCE_S if self._insist else _PATIENCE_IN_PASSING_S
        # Counted beforehand, as what kills the seal may kill us too.
        add_to_ledger(
            self._descriptor, seal_failures=failures + 1, last_seal_failure="recovery was killed as it sealed"
        )
        try:
            key = signing_key(Path(ledger.facts["key"]))
            clear_partial_files(folder)
            seal_in_child(folder, _ending(folder, teardown), key, lock=self._descriptor, patience_s=patience_s)
        except BrokenSeal as error:
            failures += _TRIES_IN_PASSING if isinstance(error, HungSeal) else 1
            last_failure = str(error)
            return last_failure
        except (OSError, CampaignError) as error:
            return getattr(error, "strerror", None) or str(error)
        finally:
            add_to_ledger(self._descriptor, seal_failures=failures, last_seal_failure=last_failure)
        return None

    def _wait_out_the_guard(self, ledger: Ledger) -> dict[int, int]:
        """Waits for an orphaned guard to end. One that does not is killed; returns the processes that it held."""
        deadline = time.monotonic() + _GUARD_PATIENCE_S
        while ledger.is_alive("guard", self._table):
            pid, started = ledger.facts["guard"]
            if is_stopped(pid) or time.monotonic() > deadline:
                tree = Tree(self._table)
                tree.members = {pid: started}
                tree.scan()
                tree.send(signal.SIGKILL, tree.members.keys() & {pid})
                return tree.members
            time.sleep(0.02)
        return {}

    def _folder(self, ledger: Ledger) -> Path | None:
        """The run, where it was made or where --runs-dir says that it now is."""
        if not (recorded := ledger.facts.get("folder")):
            return None
        shutil.rmtree(staging_folder(Path(recorded)), ignore_errors=True)
        return next((folder for folder in (Path(recorded), self._runs_dir / self._name) if folder.is_dir()), None)

    def _stop_outside_server(self, ledger: Ledger) -> dict[str, Any]:
        """Runs the arm's stop command, if it has one. Returns its fields of an Ending."""
        recipe = ledger.facts.get("stop")
        # After a reboot, whatever answers to the stop command is not the server that we started.
        if not recipe or ledger.facts["boot"] != self._table.boot_id() or "guard" not in ledger.facts:
            return {}
        env = recipe["env"] | {name: os.environ[name] for name in recipe["pass_env"] if name in os.environ}
        code = run_stop_command_once(Launch(None, recipe["cwd"], env, recipe["command"]), self._descriptor)
        still_open = asyncio.run(ServerAddress(*recipe["address"]).stays_open())
        if still_open and "stop_command_exit_code" in ledger.facts:  # it ran back then, so this may be a new server
            still_open = None
        return {"stop_command_exit_code": code, "port_still_open": still_open}


def _ending(folder: Path, teardown: dict[str, Any]) -> Ending:
    """How a run that was cut off ended, as far as its folder shows."""
    now = timestamp(time.time())
    with open_bundle(folder) as bundle:
        if records.ENDING in bundle.names:  # it was cut off while sealing
            ending = read_document(bundle, records.ENDING, Ending)
        else:
            ready = sent = None
            for event in read_rows(bundle, records.EVENTS, _LoggedEvent, {}):
                if event.event == "request_sent":
                    sent = event.request_id
                elif event.event == "server_ready":
                    with suppress(ValueError):
                        ready = Readiness.model_validate(event.model_dump())
            cut_off = Stop(cause="cut_off", message="the run was cut off before it could be sealed", at=now)
            facts = teardown | {"is_engine_unchecked": True}  # its verdict was not kept
            ending = Ending(ended_at=now, stops=[cut_off], readiness=ready, last_request_sent=sent, **facts)
    return ending.model_copy(update={"recovered": True, "ended_at": now})
