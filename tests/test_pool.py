"""Warm containers, capacity, reuse and batches."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import LAB, eventually, value_of

from orchestrator import BatchStep, errors
from orchestrator.core import pool
from orchestrator.core.capacity import Capacity
from orchestrator.core.workers import Workers


def test_demand_warms_containers_that_were_never_used_and_quiet_cools_them(own_site, monkeypatch):
    with own_site.open(warm=2) as orch:
        used = set()
        for _ in range(6):
            with orch.start(LAB, "add-one") as episode:
                assert episode.container_id not in used
                used.add(episode.container_id)
        eventually(lambda: len(own_site.containers() - used) == 2)
        time.sleep(10)  # longer than the lease of an unclaimed container
        warm = own_site.containers()
        assert [own_site.is_running(container) for container in warm] == [True, True]

        with orch.start(LAB, "add-one", limits={"steps": 5}) as different:
            assert different.container_id not in warm
        with orch.start(LAB, "add-one", seed=3) as episode:
            assert episode.container_id in warm

        monkeypatch.setattr(pool, "DECAY_SECONDS", 0.1)
        eventually(lambda: not own_site.containers())


def test_a_warm_container_that_died_is_replaced_unseen(own_site):
    with own_site.open(warm=1) as orch:
        first = orch.start(LAB, "add-one")
        [warm] = eventually(lambda: own_site.containers() - {first.container_id})
        eventually(lambda: own_site.is_running(warm))
        time.sleep(0.5)
        own_site.kill(warm)

        assert value_of(orch.start(LAB, "add-one"), "1") == 1
        assert [info.status for info in orch.episodes()] == ["running", "running"]
    assert own_site.containers() == set()


def test_starts_wait_for_a_slot_and_are_then_refused_with_a_retry_time(own_site):
    with own_site.open(max_episodes=2, queue_seconds=2) as orch, ThreadPoolExecutor() as threads:
        first = orch.start(LAB, "add-one")
        with pytest.raises(errors.AtCapacity):
            first.fork(2)  # all or none
        orch.start(LAB, "add-one")
        with pytest.raises(errors.AtCapacity) as refusal:
            orch.start(LAB, "add-one")
        assert refusal.value.retry_after >= 1

        waiting = threads.submit(orch.start, LAB, "add-one")
        first.submit()
        assert waiting.result().status() == "running"


@pytest.mark.quick
def test_tenants_take_turns_at_a_free_slot():
    capacity, served, threads = Capacity(1, patience=20), [], []
    capacity.acquire("first")

    def start(name):
        capacity.acquire(name[0])
        served.append(name)
        capacity.release()

    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        threads.append(threading.Thread(target=start, args=[name]))
        threads[-1].start()
        eventually(lambda: capacity._waiting() == len(threads))
    capacity.release()
    for thread in threads:
        thread.join()

    assert served == ["a1", "b1", "c1", "a2", "b2", "a3"]


LITTER = """
import ctypes, json, os, sys, time
secret = "left" + "-behind"
json.marker = os.environ["MARKER"] = secret
os.makedirs("locked/deep"); open("locked/deep/file", "w").write(secret); os.chmod("locked", 0)
os.symlink("/etc", "link"); open("/dev/shm/segment", "w").write(secret)
libc = ctypes.CDLL(None)
refused = [libc.shmget(7, 4096, 0o1666), libc.msgget(7, 0o1666), libc.semget(7, 1, 0o1666), libc.open(b"/dev/mqueue/q", os.O_CREAT | os.O_RDWR, 0o666)]
assert refused == [-1] * 4, refused
apis.lab.remember("first"); apis.lab.add(secret); token = apis.lab.log_in()
if not os.fork(): time.sleep(99)
"""
LOOK = """
import json, os, sys
roots = [root for root in ("/tmp", "/dev/shm", "/dev/mqueue") if os.path.isdir(root)]
{
    "files": [name for root in roots for name in os.listdir(root)],
    "processes": len([pid for pid in os.listdir("/proc") if pid.isdigit()]),
    "modules": hasattr(json, "marker") or "MARKER" in os.environ or "secret" in dir(),
    "app": apis.lab.remember("second"),
    "items": apis.lab.items(),
    "token": apis.lab.log_in(),
}
"""


@pytest.mark.gvisor
@pytest.mark.parametrize("ending", ["submit", "cancel"])
def test_nothing_crosses_over_in_a_reused_container(own_site, ending):
    with own_site.open() as orch:
        with orch.start(LAB, "add-one", reuse=True, limits={"steps": 9}) as new:
            pristine = value_of(new, LOOK)
        first = orch.start(LAB, "add-one", reuse=True)
        assert first.execute(LITTER).error is None
        mark = first.checkpoint()
        getattr(first, ending)()

        with orch.start(LAB, "add-one") as default:
            assert default.container_id != first.container_id
        second = orch.start(LAB, "add-one", reuse=True)

        assert second.container_id == first.container_id
        assert value_of(second, LOOK) == pristine
        assert second.agent_token != first.agent_token
        with pytest.raises(errors.NotFound):
            second.restore(mark)
        with pytest.raises(errors.EpisodeEnded):
            first.execute("1")
        first.cancel()
        second.act("add", name="done")
        assert second.submit().passed
    assert own_site.containers() == set()


def test_a_container_that_had_a_fault_is_not_reused(own_site):
    with own_site.open() as orch:
        first = orch.start(LAB, "add-one", reuse=True)
        first.execute("apis.lab.segfault()")
        assert orch.start(LAB, "add-one", reuse=True).container_id != first.container_id


@pytest.mark.quick
def test_a_batch_steps_many_episodes_and_keeps_their_errors_apart(any_orch):
    with any_orch.start("lab", "add-one") as a, any_orch.start("lab", "add-one") as b:
        steps = [
            BatchStep(a.id, code="x = 1"),
            BatchStep(b.id, action="add", parameters={"name": "done"}),
            BatchStep("ep_none", code="1"),
            BatchStep(a.id, code="x += 1; x"),
            BatchStep(b.id, action="remove", parameters={"item_id": 99}),
        ]
        for _ in range(2):
            first, added, missing, second, refused = any_orch.batch(steps, idempotency_key="batch")

            assert (first.number, second.output, added.result["id"]) == (1, "2\n", 4)
            assert isinstance(missing, errors.NotFound)
            assert (type(refused), refused.status) == (errors.ActionFailed, 404)
        with pytest.raises(errors.InvalidInput, match="Item 1"):
            any_orch.batch([BatchStep(a.id, code="x = 9"), BatchStep(a.id)])
        assert value_of(a, "x") == 2


@pytest.mark.only("docker")
def test_idle_reusable_containers_are_capped_and_an_impossible_fork_is_refused(own_site):
    with own_site.open(max_episodes=1) as orch:
        for steps in range(1, 5):
            with orch.start(LAB, "add-one", limits={"steps": steps}, reuse=True) as episode:
                episode.submit()
        eventually(lambda: own_site.containers() == {episode.container_id})
        with pytest.raises(errors.InvalidInput, match="can never fit"):
            episode.fork(2)


@pytest.mark.quick
def test_a_job_runs_once_even_if_no_thread_can_be_started():
    done = []
    with Workers(2) as workers:
        usual = threading.stack_size(1 << 60)
        try:
            workers.run(done.append, "here")
        finally:
            threading.stack_size(usual)
        workers.run(done.append, "in a thread").result()
    assert done == ["here", "in a thread"]
