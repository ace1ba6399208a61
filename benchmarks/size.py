"""Where `campaign size` puts the edge of a real voice with a silent limit: `size.py [drop|garble]:CHARACTERS...`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HERE
from report import table

from campaign.arms.resolve import resolve_arm

FAULTS = ("drop:350", "drop:700", "garble:350")
LONGEST = 1600


def edges(folder: Path, fault: str, limit: str) -> list[object]:
    """A dropped ending is sought by duration alone, and garbled speech with the recogniser."""
    python, _, _, *arguments = resolve_arm("piper-ljspeech", {}).arm.server.command or []
    command = [python, str(HERE / "programs" / "limited_piper.py"), fault, limit, *arguments]
    words = [sys.executable, "-m", "campaign", "size", "piper-ljspeech", "--json", "--runs-dir", str(folder)]
    words += ["--set", f"server.command={json.dumps(command)}", "--set", "service.real_time=false"]
    words += ["--max-characters", str(LONGEST), "--max-listeners", "1", *["--no-transcribe"] * (fault == "drop")]
    capacity = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)["capacity"]
    held = [capacity["edges"][name]["held"]["characters"] for name in ("unpunctuated", "punctuated")]
    return [fault, limit, *held, capacity["launches"]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [edges(Path(scratch), *fault.split(":")) for fault in sys.argv[1:] or FAULTS]
    print(table("Characters that held", ("Fault", "Limit", "Unpunctuated", "Punctuated", "Launches"), rows))
