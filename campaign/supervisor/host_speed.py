"""Measure how fast this host's cores are, by timing the same small piece of work between cases.

A virtual machine's speed drifts with its neighbours, and a laptop's with its heat, while no counter shows another
program. Neighbours share a core's vector units and its cache, so the work uses both, on several cores at once.
"""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from campaign.evidence.cpu import ReferenceWork

_MOST_THREADS = 4
_MATRICES = (256, 48, 48)  # each so small that BLAS starts no threads of its own, which would spin into the next case
_REPEATS = 6
_METHOD = f"matrix products 1, numpy {np.__version__}"


def time_reference_work(cores: int) -> ReferenceWork:
    """About 10 ms. It counts CPU time, so waiting for a core adds nothing."""
    threads = min(cores, os.cpu_count() or 1, _MOST_THREADS)
    matrices = np.ones(_MATRICES, dtype=np.float32)

    def multiply(_: int) -> float:
        products = matrices @ matrices  # untimed, as it takes the page faults
        began_s = time.thread_time()
        for _ in range(_REPEATS):
            np.matmul(matrices, matrices, out=products)
        return time.thread_time() - began_s

    with ThreadPoolExecutor(threads) as pool:
        cpu_s = statistics.fmean(pool.map(multiply, range(threads)))
    return ReferenceWork(method=_METHOD, cpu_ms=round(cpu_s * 1000, 3))
