"""`campaign`, which also writes out the chunk times that its load phases judge and drop: `tapped_campaign LOG ARGS`."""

import json
import sys
from pathlib import Path

from campaign.cli.main import main
from campaign.supervisor import load

if __name__ == "__main__":
    seen, judge = [], load.judge

    def tap(*arguments):
        judged = judge(*arguments)
        seen.append((judged.source[:8], judged.chunks))
        return judged

    load.judge = tap
    status = main(sys.argv[2:])
    Path(sys.argv[1]).write_text(json.dumps([(int.from_bytes(start, "little"), chunks) for start, chunks in seen]))
    sys.exit(status)
