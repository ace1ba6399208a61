"""Every reason for which a run can stop. Stored runs hold these words, so none is ever renamed or removed."""

from typing import Literal

ServerCause = Literal[
    "launch_failed", "not_ready", "setup_failed", "cold_failed", "model_mismatch", "server_exit", "server_lost"
]
Interruption = Literal[
    "signal",
    "crash",
    "write_failure",
    "decoder_lost",
    "slept",
    "blind",
    "guard_lost",
    "guard_stalled",
    "supervisor_lost",
    "supervisor_paused",
    "cut_off",
]
ResourceCause = Literal["breach", "starved", "neighbour"]
Cause = Literal[ResourceCause, ServerCause, Interruption]
