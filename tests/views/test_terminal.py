"""What a person sees while a run goes on."""

import os
import pty
import re
import select
from contextlib import suppress

from simulator.driver import step, wait_until


def test_a_terminal_shows_progress_and_each_reading_against_its_limit(sim):
    sim.script(2, step("host", grow_swap_mib=300, free_percentage=42), step("wait_for", name="go"))
    sim.env |= {"TERM": "xterm", "COLUMNS": "80"}
    ours, theirs = pty.openpty()
    run = sim.start("run", sim.arm(gates={"max_server_memory": "1GiB"}), stdout=theirs, stderr=theirs)
    os.close(theirs)
    seen = bytearray()

    def shows(*patterns):
        with suppress(OSError):
            while select.select([ours], [], [], 0)[0] and (block := os.read(ours, 65536)):
                seen.extend(block)
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", seen.decode(errors="replace"))
        return all(re.search(pattern, text) for pattern in patterns)

    panel = ("case-2", r"cases .* 1 of 3", r"swap growth .* 300 MiB +stops above 512 MiB")
    panel += (r"free memory .* 42% +stops below 15%", r"server memory .* MiB +stops above 1024 MiB")
    wait_until(lambda: shows(*panel), "the panel")
    (sim.stage / "go").touch()
    wait_until(lambda: shows("complete: every case succeeded", r"assessment\.json"), "the verdict")
    assert run.wait() == 0
    os.close(ours)


def test_a_pipe_gets_plain_lines_on_stderr_and_the_verdict_on_stdout(sim):
    sim.script(2, step("answer", body="silent_wav"))
    sim.env["PYTHONIOENCODING"] = "ascii"
    result = sim.cli("run", sim.arm("caf\u00e9"))

    progress = re.findall(r"^(\d/3 case-\d: \w+)", result.stderr, re.MULTILINE)
    assert progress == ["1/3 case-1: ok", "2/3 case-2: silent_audio", "3/3 case-3: ok"]
    assert not set("\x1b\r") & set(result.stdout + result.stderr)
    assert result.stdout.splitlines()[-1].split() == ["Assessment", f"runs/{sim.latest.name}/assessment.json"]
