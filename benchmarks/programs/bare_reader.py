"""The least that a client can do: `bare_reader PORT STREAMS REQUESTS`. Prints each answer's number and chunk times."""

import json
import selectors
import socket
import struct
import sys
import time

from programs.timeline_server import CHUNK, chunked

REQUEST = b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}"


def main() -> None:
    port, streams, requests = map(int, sys.argv[1:])
    selector, answers = selectors.DefaultSelector(), []
    while len(answers) < requests:
        while len(selector.get_map()) < min(streams, requests - len(answers)):
            connection = socket.create_connection(("127.0.0.1", port))
            selector.register(connection, selectors.EVENT_READ, (time.perf_counter(), bytearray(), []))
            connection.sendall(REQUEST)
        for key, _ in selector.select():
            zero, body, reads = key.data
            body += (block := key.fileobj.recv(2**20))
            reads.append((time.perf_counter() - zero, len(body)))
            if not block:
                selector.unregister(key.fileobj).fileobj.close()
                answers.append(key.data)
    for _, body, reads in answers:
        start, size = body.index(b"\r\n\r\n") + 4, len(chunked(CHUNK))
        ends = range(start + size, len(body), size)
        times_ms = [1000 * next(t for t, offset in reads if offset >= end) for end in ends]
        print(json.dumps([struct.unpack_from("<Q", body, body.index(b"\n", start) + 1)[0], times_ms]))


if __name__ == "__main__":
    main()
