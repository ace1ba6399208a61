"""The guard: launch a command, sample the host, and kill the command's whole tree on a breach.

The *owner* (owner.py, inside `campaign`) starts the *guard* (guard.py, a process of its own) and talks to it over a
*link* (link.py). The guard launches the command (server.py) and follows its processes (tree.py). Its *sampler*
(sampler.py) reads the system's *probes* (probes/), and the *gates* (gates.py, pressure.py) judge each sample. A few
samples a second become rows of the *trace* (trace.py, recorder.py). Both processes note what they started in a
*ledger* (ledger.py), from which a third can clean up. An engine that is no server is launched through
command_runner.py, and the host's other services are asked through neighbours.py. power.py keeps a Mac awake, and
allocator.py is what the self-test has the guard watch.

Nothing here imports `campaign`. These modules are internal; `campaign guard` is their public face.
"""
