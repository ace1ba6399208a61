"""Watches a seal, so that whatever goes wrong in it, its caller gets an error and can go on to other runs.

A seal has hung if it stops using the processor, or uses far more of it than its evidence needs. Neither test depends on
how busy the host is.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import psutil
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from campaign.evidence.records import Ending
from campaign.supervisor.seal import seal
from campaign.support.disks import size_of
from campaign.support.errors import CampaignError
from monitors.sizes import MIB

PATIENCE_S = 30
_POLL_S = 0.25
_PROGRESS_CPU_S = 0.1  # more than looking at it costs
_LEAST_CPU_BUDGET_S = 60
_CPU_BUDGET_S_PER_MIB = 1  # some thirty times what a seal takes
_LONGEST_ANSWER_BYTES = 4096


class BrokenSeal(CampaignError):
    """The seal crashed or ran out of memory. Unlike a missing file or a full disk, that is costly to find out again."""


class HungSeal(BrokenSeal):
    pass


def seal_or_give_up(folder: Path, ending: Ending, key: Ed25519PrivateKey, *, patience_s: float = PATIENCE_S) -> None:
    """Seals on a thread, which is left behind if it hangs. For a process that is about to exit."""
    sealed: Future[None] = Future()

    def work() -> None:
        try:
            seal(folder, ending, key)
        except BaseException as error:
            sealed.set_exception(error)
        else:
            sealed.set_result(None)

    try:
        threading.Thread(target=work, daemon=True).start()
        _wait_for(lambda: bool(wait([sealed], _POLL_S).done), time.process_time, folder, patience_s)
        sealed.result()
    except BaseException as error:  # a panic in a compiled library is no Exception
        raise _as_campaign_error(error) from None


def seal_in_child(folder: Path, ending: Ending, key: Ed25519PrivateKey, *, lock: int, patience_s: float) -> None:
    """Seals in a process of its own, which may abort or be killed and take nothing with it. It shares `lock`."""
    request = {"folder": str(folder), "ending": ending.model_dump(mode="json"), "key": key.private_bytes_raw().hex()}
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,  # Ctrl-C is ours to answer
    )
    assert child.stdin
    assert child.stdout
    with child.stdin, child.stdout:
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(json.dumps(request).encode() + b"\n")
            _wait_for(lambda: _has_exited(child), lambda: _cpu_s(child), folder, patience_s)
        finally:
            child.kill()
            _has_exited(child)  # one that is stuck in a disk's driver does not die at once
        if child.returncode:
            raise _what_ended_it(child.returncode, child.stdout.read(_LONGEST_ANSWER_BYTES))


def _has_exited(child: "subprocess.Popen[bytes]") -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(_POLL_S)
    return child.returncode is not None


def _cpu_s(child: "subprocess.Popen[bytes]") -> float:
    with suppress(psutil.Error):
        times = psutil.Process(child.pid).cpu_times()
        return float(times.user + times.system)
    return 0


def _wait_for(is_over: Callable[[], bool], cpu_s: Callable[[], float], folder: Path, patience_s: float) -> None:
    """Polls `is_over`, or raises HungSeal. It counts polls, not time, so that a pause of ours is not a hang."""
    began_s = last_progress_s = cpu_s()
    budget_s = _LEAST_CPU_BUDGET_S + _CPU_BUDGET_S_PER_MIB * size_of(folder) / MIB
    idle_polls = 0
    while not is_over():
        idle_polls += 1
        if (now_s := cpu_s()) - last_progress_s > _PROGRESS_CPU_S:
            last_progress_s, idle_polls = now_s, 0
        if idle_polls * _POLL_S > patience_s:
            raise HungSeal(f"the seal made no progress for {patience_s:g} s")
        if now_s - began_s > budget_s:
            raise HungSeal(f"the seal was still going after {budget_s:.0f} s of processor time")


def _as_campaign_error(error: BaseException) -> CampaignError:
    if isinstance(error, CampaignError):
        return error
    if isinstance(error, OSError):
        return CampaignError(error.strerror or str(error))
    if isinstance(error, MemoryError):
        return BrokenSeal("the seal ran out of memory")
    return BrokenSeal(f"the seal crashed with {error!r:.300}")


def _what_ended_it(status: int, answer: bytes) -> CampaignError:
    with suppress(ValueError, TypeError):
        is_broken, words = json.loads(answer)
        return BrokenSeal(words) if is_broken else CampaignError(words)
    if status > 0:
        return BrokenSeal(f"the seal's process exited with status {status}")
    hint = ", as when memory runs out" if -status in (signal.SIGKILL, signal.SIGABRT) else ""
    return BrokenSeal(f"the seal's process was ended by signal {-status} ({signal.strsignal(-status)}){hint}")


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _seal_as_child() -> int:
    try:
        request = json.loads(sys.stdin.readline())
        threading.Thread(target=_end_with_the_parent, daemon=True).start()
        key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(request["key"]))
        seal(Path(request["folder"]), Ending.model_validate(request["ending"]), key)
    except Exception as error:
        failure = _as_campaign_error(error)
        print(json.dumps([isinstance(failure, BrokenSeal), f"{failure!s:.600}"]))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_seal_as_child())
