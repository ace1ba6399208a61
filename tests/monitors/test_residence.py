import resource
import subprocess
import sys

import pytest

from monitors.probes.residence import by_need

MAPS = """\
1000-3000 rw-p 00000000 00:00 0          [heap]
3000-4000 r--p 00000000 fe:00 12         /usr/lib/lib python.so
4000-7000 r-xp 00001000 fe:00 12         /usr/lib/lib python.so
7000-9000 ---p 00000000 00:00 0
"""
LOCK_AND_TELL = """
import subprocess
from monitors.probes.residence import stay_resident

stay_resident()
print(next(line for line in open("/proc/self/status") if "VmLck" in line), end="", flush=True)
subprocess.run(["grep", "VmLck", "/proc/self/status"])
"""


def test_a_small_allowance_goes_to_code_then_other_files_then_the_heap():
    assert by_need(MAPS) == [(0x4000, 0x3000), (0x3000, 0x1000), (0x1000, 0x2000)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the guard lock itself in memory")
@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == 0, reason="this user may lock no memory")
def test_the_process_is_locked_and_its_children_are_not():
    lines = subprocess.check_output([sys.executable, "-c", LOCK_AND_TELL], text=True).splitlines()
    assert [int(line.split()[1]) > 0 for line in lines] == [True, False]
