"""Times AppWorld, in this process or behind its HTTP server. A cold start needs a new process."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from benchmarks.timing import Samples, now

LOG_IN = (
    "token = apis.simple_note.login(username='ada@example.com', password='secret')['access_token']"
)
READS = "for n in range(100): apis.simple_note.show_note(note_id=n + 1, access_token=token)"
SOLUTION = "apis.simple_note.create_note(title='Lunch', content='Paid.', access_token=token)"


def serve():
    """Its own command binds every interface, so this serves the same app on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "appworld.serve.environment:app",
        "--port",
        str(port),
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(OSError), urllib.request.urlopen(url := f"http://127.0.0.1:{port}"):
            return process, url
        time.sleep(0.01)
    raise SystemExit("AppWorld's server did not start.")


def run(world, code):
    output = world.execute(code)
    assert not output.startswith("Execution failed"), output


def measure(samples, url, pid, began):
    from appworld import AppWorld

    world = AppWorld("demo_1", experiment_name="bench", remote_environment_url=url)
    run(world, LOG_IN)
    samples["cold start"].append((now() - began) * 1000)
    resident = Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]
    samples["memory, MB"].append(int(resident) / 1024)
    for number in range(6):
        world.close()
        with samples.timing("next task"):
            world = AppWorld(
                f"demo_{2 - number % 2}", experiment_name="bench", remote_environment_url=url
            )
        run(world, LOG_IN)
        for _ in range(10):
            with samples.timing("x=1"):
                run(world, "x=1")
        run(world, SOLUTION)
        with samples.timing("evaluate"):
            assert world.evaluate().success
        with samples.timing("100 API reads"):
            run(world, READS)
    world.save_state("mark")
    for _ in range(5):  # last, because a world cannot be closed after this
        with samples.timing("restore"):
            world.load_state("mark")


began, samples = now(), Samples()
server, url = serve() if sys.argv[1].endswith("HTTP") else (None, None)
try:
    measure(samples, url, server.pid if server else os.getpid(), began)
finally:
    if server:
        server.kill()
print(json.dumps(samples), flush=True)
os._exit(0)
