"""Stands for the `liveband` program: has server.py fork a process that runs the command.

Usage: client.py SOCKET ARGUMENTS...
"""

import json
import os
import socket
import sys

# These are stopped by signals or start interpreters of their own, so they get a true start.
COLD = {"serve", "dashboard", "demo", "--watch"}

if __name__ == "__main__":
    address, *arguments = sys.argv[1:]
    if COLD.intersection(arguments):
        os.execv(sys.executable, [sys.executable, "-m", "liveband", *arguments])
    request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        code = int(server.recv(16))
    sys.exit(code if code >= 0 else 128 - code)  # as a shell reports a signal
