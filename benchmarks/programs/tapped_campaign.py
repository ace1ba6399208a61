"""`campaign`, which also writes out the chunk times that its load phases judge and drop: `tapped_campaign LOG ARGS`."""

import json
import sys
from pathlib import Path

from campaign.cli.main import main
from campaign.speech.audio import measure
from campaign.supervisor import run
from campaign.supervisor.guarded_server import GuardedServer

if __name__ == "__main__":
    seen, judge = [], GuardedServer.judge

    def tap(server, exchange, body, read_audio):
        judged = judge(server, exchange, body, read_audio)
        if read_audio is measure:  # the cases are decoded in full
            seen.append((judged.source[:8], judged.chunks))
        return judged

    async def no_trials(*_):
        pass

    GuardedServer.judge, run.run_trials = tap, no_trials
    status = main(sys.argv[2:])
    Path(sys.argv[1]).write_text(json.dumps([(int.from_bytes(start, "little"), chunks) for start, chunks in seen]))
    sys.exit(status)
