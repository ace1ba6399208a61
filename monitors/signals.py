"""The signals that ask us to end. Handlers belong to the whole process, and so does the memory of having had one."""

import signal
from collections.abc import Callable

received: list[str] = []


def on_ending_signal(notify: Callable[[str], None] = lambda _: None) -> None:
    """Catches the ending signals: each is added to `received`, and its name passed to `notify`."""

    def handle(number: int, _: object) -> None:
        received.append(name := signal.Signals(number).name)
        notify(name)

    for number in _ending_signals():
        signal.signal(number, handle)


def ignore_ending_signals() -> None:
    for number in _ending_signals():
        signal.signal(number, signal.SIG_IGN)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def _ending_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, *([] if under_nohup else [signal.SIGHUP])]
