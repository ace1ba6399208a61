"""The note of what a run started."""

import os

from monitors.ledger import add_to_ledger, read_ledger
from monitors.probes import process_table


def test_a_long_ledger_is_read_whole_and_keeps_only_the_living(tmp_path):
    ours = [os.getpid(), process_table().started(os.getpid())]
    with (tmp_path / "ledger").open("a+b") as file:
        add_to_ledger(file.fileno(), marker="first", members=[ours])
        for pid in range(5_000_000, 5_005_000):  # above any system's highest
            add_to_ledger(file.fileno(), members=[[pid, 1]])
        add_to_ledger(file.fileno(), stop_command_exit_code=0)
        os.write(file.fileno(), b'{"torn": ')
        ledger = read_ledger(file.fileno())

    assert ledger == ({"marker": "first", "stop_command_exit_code": 0}, dict([ours]))
