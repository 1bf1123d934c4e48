"""The contract that every engine meets."""

import secrets
import time
from contextlib import closing
from dataclasses import replace

import pytest
from rig import eventually

from orchestrator.engines import images
from orchestrator.engines.engine import ContainerSpec, EngineRefused, Mount
from orchestrator.home import Home

pytestmark = pytest.mark.quick
ECHO = """
import os, sys, tty
if os.isatty(0): tty.setraw(0)
print("ready", flush=True)
for line in sys.stdin.buffer:
    if line.startswith(b"run "): exec(line[4:])
    sys.stdout.buffer.write(line); sys.stdout.flush()
"""


@pytest.fixture
def spec(own_site):
    home = Home(own_site.home)
    image = images.ensure(own_site.engine, home, None)
    runtime = own_site.settings.get("runtime")
    command = ["python3", "-c", ECHO]
    return ContainerSpec(
        secrets.token_hex(8), home.id, image, 64 << 20, 1 << 20, 32, 1, [], command, runtime
    )


def read_line(stream):
    data = b""
    while not data.endswith(b"\n"):
        data += stream.receive(time.monotonic() + 20)
    return data


def exchange(stream, line):
    stream.send(line, time.monotonic() + 20)
    return read_line(stream)


def launch(engine, spec):
    container = engine.create(spec)
    stream = engine.attach(container)
    engine.start(container)
    assert read_line(stream) == b"ready\n"
    return container, stream


def test_the_stream_carries_bytes_unchanged_and_can_be_attached_again(own_site, spec):
    engine = own_site.engine
    container, stream = launch(engine, spec)
    line = bytes(byte for byte in range(256) if byte != 10) * 4000 + b"\n"
    with closing(stream):
        assert exchange(stream, line) == line
        assert not stream.has_ended()
        with pytest.raises(TimeoutError):
            stream.receive(time.monotonic() + 0.05)

    with closing(engine.attach(container)) as again:
        assert exchange(again, b"still here\n") == b"still here\n"


def test_state_follows_the_container_to_its_removal(own_site, spec):
    engine = own_site.engine
    container, stream = launch(engine, spec)
    assert engine.state(container).running
    assert engine.containers(spec.home) == {spec.name: container}
    assert engine.containers("another-home") == {}

    with closing(stream), pytest.raises(EOFError):
        exchange(stream, b"run os._exit(7)\n")
    eventually(lambda: not engine.state(container).running)
    assert engine.state(container)[:3] == (False, 7, False)

    engine.remove(spec.container_name)
    engine.remove(container)
    assert engine.state(container) is None


def test_the_memory_limit_kills(own_site, spec):
    engine = own_site.engine
    container, stream = launch(engine, spec)
    limit = "next(filter(os.path.exists, ['/sys/fs/cgroup/memory.max', '/sys/fs/cgroup/memory/memory.limit_in_bytes']))"
    read_back = f"run line = open({limit}, 'rb').read()\n".encode()
    with closing(stream):
        assert int(exchange(stream, read_back)) == spec.memory_bytes
        with pytest.raises(EOFError):
            exchange(stream, b"run b'x' * (200 << 20)\n")
    eventually(lambda: engine.state(container)[:2] == (False, 137))
    assert engine.state(container).out_of_memory or engine.kind == "podman"


def test_mounts_are_read_only_unless_asked(own_site, spec, tmp_path):
    for name in ("closed", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
    mounts = [Mount(tmp_path / "closed", "/mnt"), Mount(tmp_path / "open", "/media", writable=True)]
    _, stream = launch(own_site.engine, replace(spec, mounts=mounts))

    with closing(stream):
        question = b"run line = b'%a\\n' % [os.access(path, os.W_OK) for path in ('/', '/mnt', '/media', '/tmp')]\n"
        assert exchange(stream, question) == b"[False, False, True, True]\n"


def test_a_missing_image_is_a_refusal(own_site, spec):
    assert own_site.engine.image_id("localhost/absent:never") is None
    with pytest.raises(EngineRefused):
        own_site.engine.create(replace(spec, image="localhost/absent:never"))
