"""Codec decoders for the simulated stream, named as `simulator.decoders:NAME`."""

import os
import time
from pathlib import Path

import numpy as np

from simulator.host import FILE_VARIABLE
from simulator.sound import tone

STAGE = Path(os.environ[FILE_VARIABLE]).parent
with (STAGE / "pids").open("a") as pids:
    pids.write(f"{os.getpid()} {time.time()}\n")


def humming(start):
    """A frame whose code is 2000 or more makes it misbehave."""

    def decode(codes):
        assert codes.shape[1] == start["codebooks"]
        samples = np.frombuffer(tone(len(codes) / start["frame_rate_hz"], start["sample_rate"]), "<i2")
        match int(codes.max()):
            case 2000:
                raise RuntimeError("no such code")
            case 2001:
                return samples * np.nan
            case 2002:
                os._exit(1)
            case 2003:
                time.sleep(300)
            case 2004:
                return np.tile(samples, 9)
        return samples

    return decode


def held_up(start):
    """Decodes nothing until the server has made the mark `sent`."""
    while not (STAGE / "sent").exists():
        time.sleep(0.01)
    (STAGE / "sent").unlink()
    return humming(start)
