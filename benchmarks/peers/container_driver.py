"""Times one container peer through its own client: `python -m … PEER IMAGE`.

Where a peer would poll slowly or install packages at each start, it is spared that.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress

import docker

from benchmarks.timing import STEPS_PER_EPISODE, Samples, container_megabytes, now

api = docker.APIClient()
peer, image = sys.argv[1:]


@contextmanager
def container(command, *, serves=False, binds=()):
    network = {"port_bindings": {8000: ("127.0.0.1",)}} if serves else {"network_mode": "none"}
    host = api.create_host_config(binds=list(binds), **network)
    options = {"ports": [8000]} if serves else {"network_disabled": True}
    created = api.create_container(image, command, host_config=host, **options)["Id"]
    try:
        api.start(created)
        yield created
    finally:
        api.remove_container(created, force=True)


def wait_for(ready):
    deadline = now() + 120
    while now() < deadline:
        with suppress(OSError):
            if ready():
                return
        time.sleep(0.01)
    raise TimeoutError(peer)


def port_when_ready(created, path, **headers):
    port = int(api.port(created, 8000)[0]["HostPort"])
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers)
    wait_for(lambda: urllib.request.urlopen(request).read())
    return port


@contextmanager
def ipykernel():
    from jupyter_client import BlockingKernelClient

    with tempfile.TemporaryDirectory() as folder:
        ports = {
            f"{name}_port": n
            for n, name in enumerate(("shell", "iopub", "stdin", "control", "hb"), 1)
        }
        info = {"transport": "ipc", "ip": f"{folder}/k", "key": "key", **ports}
        with open(f"{folder}/kernel.json", "w") as file:
            json.dump(info, file)
        command = ["python3", "-m", "ipykernel_launcher", "-f", file.name]
        with container(command, binds=[f"{folder}:{folder}"]) as created:
            wait_for(lambda: os.path.exists(f"{folder}/k-1") and os.path.exists(f"{folder}/k-2"))
            client = BlockingKernelClient()
            client.load_connection_info(info)
            client.start_channels(hb=False, stdin=False, control=False)

            def run(code):
                assert client.execute(code, reply=True, timeout=60)["content"]["status"] == "ok"

            yield created, run
            client.stop_channels()


@contextmanager
def openenv():
    from openenv.core.generic_client import GenericEnvClient

    with container(["python3", "-m", "openenv_server"], serves=True) as created:
        port = port_when_ready(created, "/health")
        with GenericEnvClient(base_url=f"http://127.0.0.1:{port}").sync() as client:
            client.reset()
            yield created, lambda code: client.step({"code": code})


@contextmanager
def swe_rex():
    from swerex.runtime.abstract import BashAction, CreateBashSessionRequest
    from swerex.runtime.remote import RemoteRuntime

    command = ["python3", "-m", "swerex", "--auth-token", "key", "--port", "8000"]
    with container(command, serves=True) as created, asyncio.Runner() as loop:
        port = port_when_ready(created, "/is_alive", **{"X-API-Key": "key"})
        runtime = RemoteRuntime(host="http://127.0.0.1", port=port, auth_token="key", timeout=60)
        loop.run(runtime.create_session(CreateBashSessionRequest()))

        def run(code):
            loop.run(asyncio.wait_for(runtime.run_in_session(BashAction(command=code)), 10))

        yield created, run


@contextmanager
def llm_sandbox():
    from llm_sandbox.interactive import InteractiveSandboxSession

    class Preinstalled(InteractiveSandboxSession):
        def _ensure_runtime_dependencies(self):
            self._python_exec_path = "python3"
            self.execute_command(f"mkdir -p {self._commands_dir} {self._results_dir}")

    options = {"network_disabled": True, "command": "sleep infinity", "stop_signal": "SIGKILL"}
    with Preinstalled(
        image=image, skip_environment_setup=True, keep_template=True, runtime_configs=options
    ) as session:

        def run(code):
            assert session.run(code).exit_code == 0

        yield session.container.id, run


start = {
    "ipykernel": ipykernel,
    "OpenEnv": openenv,
    "SWE-ReX": swe_rex,
    "llm-sandbox": llm_sandbox,
}[peer]
samples = Samples()


def play(_):
    with start() as (_, run):
        for _ in range(STEPS_PER_EPISODE):
            run("x=1")


play(0)  # imports the client, and warms the caches
for _ in range(8):
    began = now()
    with start() as (created, run):
        run("x=1")
        samples["cold start"].append((now() - began) * 1000)
        for _ in range(10):
            with samples.timing("x=1"):
                run("x=1")
        samples["memory, MB"].append(container_megabytes(api, created))
samples.throughput("episodes/s", play, 16)
print(json.dumps(samples), flush=True)
os._exit(0)  # some clients leave threads behind
