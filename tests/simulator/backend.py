"""A service that a command asks: `backend.py WAY ADDRESS CPU_S SLEEP_S MIB`, where WAY is port, path or file."""

import os
import socket
import sys
import time

way, address, cpu_s, sleep_s, mib = sys.argv[1:]
model = bytearray(b"\1") * (int(mib) << 20)


def work():
    until = time.process_time() + float(cpu_s)
    while time.process_time() < until:
        pass
    time.sleep(float(sleep_s))


listener = socket.socket(socket.AF_UNIX if way == "path" else socket.AF_INET)
if way != "file":
    listener.bind(address if way == "path" else ("127.0.0.1", int(address)))
    listener.listen()
print(flush=True)
while True:
    if way != "file":
        with listener.accept()[0] as connection:
            work()
            while connection.recv(64):  # one that is kept alive
                work()
                connection.send(b".")
    elif os.path.exists(address):
        work()
        os.unlink(address)
    else:
        time.sleep(0.02)
