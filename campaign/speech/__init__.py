"""One request to an engine, its audio, and the playback clock.

engine, protocols/       the interface to an engine, and a module for each protocol
http, websocket, sockets the connections that protocols use, which stamp each read
exchange                 an answer, as it arrives
judge                    whether it is speech; with sse, containers, compressed and audio, which unpack and decode it
figures, clock           its timings, as a listener would hear them
"""
