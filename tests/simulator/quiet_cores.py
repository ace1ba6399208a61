"""`campaign`, on a host whose memory is real and whose cores no other program uses.

A stand-in probe blocks promotion, so the tests of promotion cannot have one. They must not feel this machine's load.
"""

from campaign.cli.main import main
from campaign.evidence.cpu import CpuUse
from campaign.supervisor import cpu_meter, sightings
from campaign.supervisor.self_test import proof
from simulator.host import pids_of_this_test

measured = cpu_meter.use_between


def without_others(before, after):
    return CpuUse(**measured(before, after).model_dump(include={"wall_s", "cores", "server_s", "own_s"}), others_s=0)


if __name__ == "__main__":
    cpu_meter.use_between = without_others
    cpu_meter.time_reference_work = lambda cores: None
    sightings.scripted = lambda name, real: pids_of_this_test()
    proof.scripted = lambda name, real: True  # each test's home is new
    raise SystemExit(main())
