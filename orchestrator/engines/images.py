"""The runtime image: tagged by its content, and built on first use."""

import hashlib
import platform
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic

from orchestrator.engines.engine import ContainerSpec, Engine, EngineRefused
from orchestrator.errors import ImageUnavailable
from orchestrator.home import Home, shipped
from orchestrator.progress import working
from sandbox_runtime.protocol import records
from sandbox_runtime.protocol.records import MEGABYTE

REPOSITORY = "localhost/sandbox-orchestrator"
PUBLIC_BASE = "docker.io/library/python:3.11-slim-bookworm"
SYSTEM_PACKAGES = "python3,libseccomp2,libstdc++6,tzdata"
SYSTEM_BASE = f"{REPOSITORY}-base:{hashlib.sha256(SYSTEM_PACKAGES.encode()).hexdigest()[:16]}"
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}

Stage = Callable[[str], None]


def _sources() -> dict[str, Path]:
    runtime = Path(records.__file__).parents[1]
    files = {f"runtime/{file.relative_to(runtime.parent)}": file for file in runtime.rglob("*.py")}
    return files | {
        name: shipped("images") / name for name in ("Containerfile", "requirements.txt")
    }


def tag(base: str | None) -> str:
    digest = hashlib.sha256((base or PUBLIC_BASE).encode())
    for name, file in sorted(_sources().items()):
        digest.update(name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return f"{REPOSITORY}:{digest.hexdigest()[:16]}"


def ensure(engine: Engine, home: Home, base: str | None) -> str:
    """Returns the id of the runtime image, after building it if need be."""
    name = tag(base)
    try:
        if not engine.image_id(name):
            with home.lock("image"), working("Building the sandbox image") as stage:
                if not engine.image_id(name):
                    _build(engine, home, name, _find_base(engine, base, stage), stage)
        image = engine.image_id(name)
    except EngineRefused as error:
        raise ImageUnavailable(f"The image could not be built. {error}") from None
    assert image
    return image


def _find_base(engine: Engine, chosen: str | None, stage: Stage) -> str:
    for name in (chosen,) if chosen else (PUBLIC_BASE, SYSTEM_BASE):
        if engine.image_id(name):
            return name
    stage(f"pulling {chosen or PUBLIC_BASE}")
    try:
        engine.pull(chosen or PUBLIC_BASE)
    except EngineRefused as error:
        if chosen:
            raise
        stage("no registry answers, so making a base from the system's packages")
        _import_system_base(engine, error)
        return SYSTEM_BASE
    return chosen or PUBLIC_BASE


def _import_system_base(engine: Engine, pull_error: Exception) -> None:
    if not shutil.which("mmdebstrap"):
        raise ImageUnavailable(
            f"No base image could be pulled ({pull_error}). Install mmdebstrap to make one from "
            "the system's packages, or set ORCHESTRATOR_BASE_IMAGE to one with Python 3.11+."
        )
    system = platform.freedesktop_os_release()
    sources = Path(f"/etc/apt/sources.list.d/{system['ID']}.sources")
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "base.tar")
        _run(
            "mmdebstrap",
            "--variant=essential",
            f"--include={SYSTEM_PACKAGES}",
            # Agents can read the image, and these would tell them about the host.
            '--customize-hook=cd "$1" && rm -rf etc/apt/sources.list* etc/hostname etc/resolv.conf',
            system["VERSION_CODENAME"],
            archive,
            sources if sources.exists() else "/etc/apt/sources.list",
        )
        with archive.open("rb") as filesystem:
            engine.import_image(SYSTEM_BASE, filesystem)


def _build(engine: Engine, home: Home, name: str, base: str, stage: Stage) -> None:
    python = _python_of(engine, home, base)
    machine = _MACHINES.get(engine.architecture, engine.architecture)
    with tempfile.TemporaryDirectory() as wheels, tempfile.TemporaryFile() as context:
        # Fetched here, with the user's own pip settings, so that the build needs no network.
        stage(f"fetching wheels for Python {python}")
        _run(
            *(sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps", "--no-user"),
            *("--target", wheels, "--python-version", python, "--only-binary", ":all:"),
            *(f"--platform=manylinux{glibc}_{machine}" for glibc in ("_2_28", "2014")),
            *("--requirement", shipped("images") / "requirements.txt"),
        )
        with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
            archive.add(wheels, "runtime")
            for path, file in _sources().items():
                archive.add(file, path)
        context.seek(0)
        stage("compiling")
        log = []
        try:
            for line in engine.build(name, context, base):
                log.append(line)  # noqa: PERF402 - what came before a failure explains it
        except EngineRefused as error:
            raise EngineRefused("\n".join([str(error), *log[-5:]])) from None


def _python_of(engine: Engine, home: Home, base: str) -> str:
    command = ["python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    name = secrets.token_hex(8)
    owner = f"{home.id}-build"  # or the home's `gc` would take it for a leftover
    spec = ContainerSpec(name, owner, base, 256 * MEGABYTE, MEGABYTE, 256, 1, command=command)
    container, output = engine.create(spec), b""
    try:
        with closing(engine.attach(container)) as stream, suppress(EOFError, TimeoutError):
            engine.start(container)
            while not output.endswith(b"\n"):
                output += stream.receive(monotonic() + 60)
    finally:
        engine.remove(container)
    version = output.decode(errors="replace").strip()
    if not version.startswith("3.") or not version[2:].isdigit() or int(version[2:]) < 11:
        raise ImageUnavailable(f"The base {base} needs Python 3.11 or later. It said {version!r}.")
    return version


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise ImageUnavailable(f"The image could not be built.\n{done.stderr[-2000:]}")
