"""Installs the peers and runs their drivers.

Every peer gets compiled bytecode, and those in containers get the base image that we use.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import tenacity

from benchmarks.timing import Samples
from orchestrator.engines import images

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".peers"
PACKAGES = {
    "AppWorld": ["appworld==0.1.3.post1"],
    "ipykernel": ["ipykernel==7.4.0", "docker"],
    "OpenEnv": ["openenv==0.10.0", "docker"],
    "SWE-ReX": ["swe-rex==1.4.0", "aiohttp", "docker"],
    "llm-sandbox": ["llm-sandbox[docker]==0.3.46", "ipython"],
}
CONTAINERFILE = """
FROM {base}
COPY . /opt/peer
ENV PYTHONPATH=/opt/peer
RUN python3 -m compileall -qq -j0 /opt/peer /usr/lib/python3* /usr/local/lib/python3* || true
"""


def measure(samples: Samples) -> None:
    for peer in PACKAGES:
        print(f"Timing {peer}", file=sys.stderr)
        folder = _installed(peer)
        if peer == "AppWorld":
            for mode in ("AppWorld", "AppWorld HTTP") * 3:
                _drive(samples, mode, folder, "appworld_driver", mode)
        else:
            _drive(samples, peer, folder, "container_driver", peer, _image(peer, folder))


def _installed(peer: str) -> Path:
    folder = PEERS / peer.lower()
    if not (folder / "installed").exists():
        _run(sys.executable, "-m", "venv", "--clear", folder)
        _run(folder / "bin/pip", "install", "--quiet", *PACKAGES[peer])
        if peer == "OpenEnv":  # optional, and seconds to import
            _run(folder / "bin/pip", "uninstall", "--quiet", "--yes", "gradio")
        if peer == "AppWorld":
            _run(folder / "bin/appworld", "install", cwd=folder)
            _run(folder / "bin/python", "-m", "compileall", "-q", _packages(folder) / "appworld")
            _run(folder / "bin/python", "-m", "benchmarks.peers.appworld_root", cwd=folder)
        (folder / "installed").touch()
    return folder


def _image(peer: str, folder: Path) -> str:
    def exists(image: str) -> bool:
        return bool(_run("docker", "images", "--quiet", image.removeprefix("docker.io/library/")))

    name = f"sandbox-orchestrator-peer:{peer.lower()}"
    if not exists(name):
        base = next(filter(exists, (images.PUBLIC_BASE, images.SYSTEM_BASE)))
        packages = _packages(folder)
        shutil.copy(Path(__file__).with_name("openenv_server.py"), packages)
        (packages / "Dockerfile").write_text(CONTAINERFILE.format(base=base))
        _run("docker", "build", "--quiet", "--network", "none", "--tag", name, packages)
    return name


# A peer's own server sometimes hangs. That is no reason to lose the run.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(SystemExit),
    stop=tenacity.stop_after_attempt(3),
    reraise=True,
)
def _drive(samples: Samples, label: str, folder: Path, driver: str, *arguments: str) -> None:
    output = _run(folder / "bin/python", "-m", f"benchmarks.peers.{driver}", *arguments, cwd=folder)
    for name, values in json.loads(output.splitlines()[-1]).items():
        samples[f"{label}: {name}"] += values


def _packages(folder: Path) -> Path:
    return next(folder.glob("lib/python*/site-packages"))


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    variables = os.environ | {"PYTHONPATH": str(ROOT), "APPWORLD_ROOT": str(cwd)}
    done = subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout.strip()
