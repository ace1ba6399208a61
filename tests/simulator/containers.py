"""Stand-ins for what stands before a server. Run as a script, with a role:

engine FOLDER ...           the `docker` command line, over a folder with a JSON file for each container
monitor FOLDER ID ...       the daemon's part: it runs the command once that container has been made
relay PORT TARGET [lazy]    a proxy. A lazy one connects only once it has a request, as an HTTP proxy does
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

IMAGE_ID, REPO_DIGEST, LAUNCHED_ID = "sha256:" + "1" * 64, "sha256:" + "2" * 64, "a" * 64


def install_engine(sim):
    """Puts the stand-in first on the PATH, as both engines. Returns its folder."""
    (folder := sim.stage / "engine").mkdir()
    for name in ("docker", "podman"):
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" engine "{folder}" "$@"\n')
        (folder / name).chmod(0o755)
    sim.env["PATH"] = f"{folder}{os.pathsep}{sim.env['PATH']}"
    return folder


def make(folder, id_, *, name=None, label=None, port=None):
    draft = Path(folder, "draft")
    draft.write_text(json.dumps({"name": name, "label": label, "port": port}))
    draft.rename(Path(folder, f"{id_}.json"))


def _pid_of(folder, id_):
    with suppress(OSError, ValueError):
        return int(Path(folder, f"{id_}.pid").read_text())
    return 0


def _inspected(folder, id_, made):
    published = [{"HostIp": "0.0.0.0", "HostPort": str(made["port"])}] if made["port"] else None
    return {
        "Id": id_,
        "State": {"Running": bool(pid := _pid_of(folder, id_)), "Pid": pid},
        "Image": IMAGE_ID,
        "Config": {"Image": "tts:1"},
        "NetworkSettings": {"Ports": {"5000/tcp": published}},
    }


def engine(folder, *words):
    made = {path.stem: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}
    match words:
        case ["run", *options, "broken"]:  # an image whose server exits at once
            sys.exit(0 if any(option.startswith("-d") for option in options) else "no model")
        case ["run", "--label", _, "--name", "taken", *_]:
            sys.exit(125)
        case ["run", "--label", label, *_]:
            make(folder, LAUNCHED_ID, label=label)
            time.sleep(0 if "-d" in words else 200)
        case ["ps", flags, *wanted]:
            ids = [id_ for id_, each in made.items() if not wanted or wanted[1] == f"label={each['label']}"]
            print(*(id_ for id_ in ids if "a" in flags or _pid_of(folder, id_)), sep="\n")
        case ["container", "inspect", *names]:
            found = [_inspected(folder, id_, each) for id_, each in made.items() if {id_, each["name"]} & set(names)]
            print(json.dumps(found))
        case ["image", "inspect", *_]:
            tagged = Path(folder, "tagged")  # the id that the image's name has been moved to
            id_ = tagged.read_text() if tagged.exists() else IMAGE_ID
            print(json.dumps([{"Id": id_, "RepoDigests": [f"example.org/tts@{REPO_DIGEST}"]}]))
        case ["kill", id_] if pid := _pid_of(folder, id_):
            os.kill(pid, 9)
        case ["rm", "-f", id_]:
            Path(folder, f"{id_}.json").unlink()


def monitor(folder, id_, *command):
    while not Path(folder, f"{id_}.json").exists():
        time.sleep(0.01)
    with subprocess.Popen(command) as server:
        Path(folder, f"{id_}.pid").write_text(str(server.pid))
    Path(folder, f"{id_}.pid").unlink()


def relay(port, target, lazy=None):
    def copy(source, sink):
        with suppress(OSError):
            while block := source.recv(65536):
                sink.sendall(block)
            sink.shutdown(socket.SHUT_WR)

    def serve(client):
        with client, suppress(OSError):
            if lazy and not client.recv(1, socket.MSG_PEEK):
                return
            with socket.create_connection(("127.0.0.1", int(target))) as server:
                threading.Thread(target=copy, args=(client, server), daemon=True).start()
                copy(server, client)

    def end_with(parent):
        while os.getppid() == parent:
            time.sleep(0.02)
        os._exit(0)

    threading.Thread(target=end_with, args=[os.getppid()], daemon=True).start()
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        while True:
            threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()


if __name__ == "__main__":
    {"engine": engine, "monitor": monitor, "relay": relay}[sys.argv[1]](*sys.argv[2:])
