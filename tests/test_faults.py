"""Controllers, containers and disks fail. No acknowledged step is lost, and none runs twice."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import docker
import pytest
from rig import API_KEY, LAB, Site, eventually, require, value_of

from orchestrator import Orchestrator, Result, errors
from orchestrator.core.wire import Wire
from sandbox_runtime.protocol import frames, layout

OPEN = "import sys, time\nfrom orchestrator import Orchestrator\norch = Orchestrator()\n"


def steps_of(episode):
    return [event for event in episode.trace() if event["type"] == "step"]


def app_server_of(supervisor):
    """The later of the supervisor's two children in the app server's group, by host pid."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            status = {name: rest for name, *rest in map(str.split, path.read_text().splitlines())}
            if status["PPid:"] == [str(supervisor)] and str(layout.APP_GID) in status["Groups:"]:
                found[int(status["NSpid:"][-1])] = int(status["Pid:"][0])
    return found[max(found)]


@pytest.mark.gvisor
def test_acknowledged_steps_survive_sigkill_of_the_controller(own_site):
    script = f"""{OPEN}
episode = orch.start({str(LAB)!r}, "add-one")
episode.execute("n = 0")
print(episode.id)
while True:
    print(episode.execute("n += 1; apis.lab.add(str(n)); n").output, end="")
"""
    with own_site.process("-c", script) as process:
        episode_id = process.stdout.readline().strip()
        for _ in range(50):
            process.stdout.readline()
        process.kill()
        acknowledged = 50 + len(process.stdout.read().split())

    with own_site.open() as orch, orch.episode(episode_id) as episode:
        assert len(steps_of(episode)) >= acknowledged + 1
        n = value_of(episode, "n")
        assert n in (acknowledged, acknowledged + 1)
        assert [step["output"] for step in steps_of(episode)[1:-1]] == [
            f"{i + 1}\n" for i in range(n)
        ]
        assert len(episode.diff().added) == n


def test_a_key_runs_once_in_flight_and_across_a_restart(own_site):
    code = "import time; time.sleep(1.5); n += 1; apis.lab.add('done'); n"
    with own_site.server(warm=0) as first, ThreadPoolExecutor() as threads:
        port = first.url.rpartition(":")[2]
        own_site.cli("environments", "add", "lab", LAB)
        with Orchestrator(first.url, API_KEY) as orch:
            starts = list(
                threads.map(lambda _: orch.start("lab", "add-one", idempotency_key="s"), range(3))
            )
            assert len({episode.id for episode in starts}) == len(own_site.containers()) == 1
            episode = starts[0]
            episode.execute("n = 0")

            repeats = [threads.submit(episode.execute, code, idempotency_key="k") for _ in range(3)]
            time.sleep(0.5)
            first.kill()
            first.wait()
            with own_site.server(port, warm=0):
                assert {(repeat.result().number, repeat.result().output) for repeat in repeats} == {
                    (2, "1\n")
                }
                assert orch.start("lab", "add-one", idempotency_key="s").id == episode.id
                assert [twin.id for twin in episode.fork(idempotency_key="f")] == [
                    episode.fork(idempotency_key="f")[0].id
                ]
                assert episode.checkpoint(idempotency_key="c") == episode.checkpoint(
                    idempotency_key="c"
                )
                for other in (
                    lambda: episode.execute("n", idempotency_key="k"),
                    lambda: episode.checkpoint(idempotency_key="k"),
                    lambda: episode.fork(2, idempotency_key="f"),
                    lambda: orch.start("lab", "add-one", seed=1, idempotency_key="s"),
                ):
                    with pytest.raises(errors.KeyReused):
                        other()
                assert episode.submit().passed
                assert episode.execute(code, idempotency_key="k").output == "1\n"
                orch.close()


@pytest.mark.quick
def test_a_stale_step_number_conflicts(desk):
    assert desk.execute("x = 1", expected_step=1).number == 1
    with pytest.raises(errors.StaleStep) as conflict:
        desk.execute("x = 2", expected_step=1)
    assert conflict.value.next_step == 2
    assert desk.execute("x", expected_step=2).output == "1\n"


def test_two_processes_on_one_home_take_turns(own_site):
    script = f"""{OPEN}
episode = orch.episode(sys.argv[1])
for _ in range(40):
    print(episode.execute("seen = n; time.sleep(0.01); n = seen + 1; n").output, end="")
"""
    with own_site.open() as orch, orch.start(LAB, "add-one") as episode:
        episode.execute("import time; n = 0")
        with (
            own_site.process("-c", script, episode.id) as a,
            own_site.process("-c", script, episode.id) as b,
        ):
            answers = a.stdout.read().split() + b.stdout.read().split()

        assert sorted(map(int, answers)) == list(range(1, 81))
        assert value_of(episode, "n") == 80
        assert [step["number"] for step in steps_of(episode)] == list(range(1, 83))


def test_another_process_can_cancel_a_step_in_flight(own_site):
    with own_site.open() as orch, ThreadPoolExecutor() as threads:
        episode = orch.start(LAB, "add-one")
        spinning = threads.submit(episode.execute, "while True: pass")
        assert own_site.cli_json("episodes", "cancel", episode.id)["status"] == "cancelled"
        assert isinstance(spinning.exception(10), errors.EpisodeEnded)
    assert own_site.containers() == set()


def test_the_supervisor_resynchronises_and_refuses_an_old_epoch(own_site):
    with own_site.open() as orch:
        episode = orch.start(LAB, "add-one", detach=True)
        episode.execute("x = 1")
    engine = own_site.engine

    with closing(engine.attach(episode.container_id)) as stream:
        stream.send(b'{"epoch": 1, "sequence": 4, "request": {"type": "exe', time.monotonic() + 5)
    with own_site.open() as orch:
        assert value_of(orch.episode(episode.id), "x") == 1
    with closing(engine.attach(episode.container_id)) as stream:
        stale = Wire(stream, epoch=1)
        assert stale.ask(frames.Execute("x = 2", None), frames.Refused, 5).reason == "epoch"
    with own_site.open() as orch, orch.episode(episode.id) as again:
        assert value_of(again, "x") == 1


@pytest.mark.gvisor
@pytest.mark.parametrize("moment", ["idle", "in a step", "removed"])
def test_a_killed_container_errors_its_episode_and_no_other(orch, site, lab, moment):
    with orch.start("lab", "add-one") as victim, ThreadPoolExecutor() as threads:
        victim.act("add", name="done")
        if moment == "in a step":
            step = threads.submit(victim.execute, "while True: pass")
            time.sleep(0.3)
        (site.engine.remove if moment == "removed" else site.kill)(victim.container_id)

        if moment == "in a step":
            assert isinstance(step.exception(), errors.EpisodeErrored)
        eventually(lambda: victim.status() == "errored")
        result = victim.submit()

    assert (result.score, result.passed, result.cause) == (None, False, "container")
    assert "The episode started." in result.logs
    assert [event["type"] for event in victim.trace()] == ["start", "step", "end"]
    assert value_of(lab, "1") == 1
    with victim.fork()[0] as retry:
        assert retry.submit().passed


def test_a_start_that_fails_is_errored_with_its_cause_and_logs(own_site):
    with own_site.open() as orch:
        for task, cause in (
            ("broken-start", r"tasks.py, line \d+: LookupError"),
            ("no-checks", "no checks"),
        ):
            with pytest.raises(errors.EpisodeErrored, match=cause) as failure:
                orch.start(LAB, task)
            result = orch.episode(failure.value.episode).info().result
            assert (result.status, result.cause, result.score) == ("errored", "environment", None)
            assert "Traceback" in result.logs
        assert own_site.containers() == set()


@pytest.mark.only("docker")
def test_an_engine_that_refuses_or_ignores_a_limit_starts_nothing(own_site, monkeypatch):
    with own_site.open() as orch:
        orch.environment(LAB)
    with (
        own_site.open(runtime="absent") as orch,
        pytest.raises(errors.EpisodeErrored, match="absent"),
    ):
        orch.start(LAB, "add-one")

    create = docker.APIClient.create_container_from_config
    for option, value, complaint in [
        ("Memory", 0, "memory limit: no limit"),
        ("PidsLimit", 0, "process limit"),
        ("CpuQuota", 0, "CPU limit"),
        ("ReadonlyRootfs", False, "root: can write /"),
        ("CapAdd", ["KILL", "SETUID", "SETGID", "CHOWN"], "capabilities"),
        ("SecurityOpt", [], "new privileges"),
        ("Tmpfs", {"/tmp": "mode=1777"}, "scratch limit"),
    ]:

        def without(self, config, name=None, option=option, value=value):
            config["HostConfig"] |= {option: value, "MemorySwap": 0}
            return create(self, config, name)

        monkeypatch.setattr(docker.APIClient, "create_container_from_config", without)
        with (
            own_site.open() as orch,
            pytest.raises(errors.EpisodeErrored, match=complaint) as refusal,
        ):
            orch.start(LAB, "add-one")
        assert refusal.value.cause == "limits"
    assert own_site.containers() == set()


def test_a_grader_that_cannot_run_is_errored(lab, site):
    require(root=True)
    lab.act("add", name="done")
    os.kill(app_server_of(site.engine.state(lab.container_id).pid), signal.SIGKILL)
    time.sleep(0.2)

    result = lab.submit()

    assert (result.status, result.score) == ("errored", None)
    assert "app server" in result.message


@pytest.mark.gvisor
@pytest.mark.parametrize("code", ["apis.lab.hog()", "apis.lab.segfault()"])
@pytest.mark.parametrize("solved", [True, False])
def test_an_agent_that_brings_down_the_trusted_side_is_graded_on_its_calls(orch, code, solved):
    with orch.start("lab", "add-one", limits={"memory_mb": 64, "scratch_mb": 1}) as episode:
        episode.act("add", name="done" if solved else "other")

        step = episode.execute(code)

        assert step.error.kind in ("memory", "crash")
        result = episode.submit()
        assert (result.status, result.score) == (("passed", 1) if solved else ("failed", 0))
        assert "new container" in result.message
        assert steps_of(episode)[-1]["code"] == code
        assert episode.replay().matches


def test_abandoned_containers_end_by_themselves_and_gc_collects_only_ours(own_site, lab, site):
    script = f"""{OPEN}
episode = orch.start({str(LAB)!r}, "add-one", limits={{"idle_seconds": 3}})
episode.act("add", name="done")
kept = orch.start({str(LAB)!r}, "add-one")
print(episode.id, kept.id, kept.container_id)
time.sleep(99)
"""
    with own_site.process("-c", script, warm=2) as process:
        expiring, kept, kept_container = process.stdout.readline().split()
        eventually(lambda: len(own_site.containers()) == 4)
        assert own_site.cli_json("gc")["containers"] == []  # their owner is alive
    eventually(
        lambda: list(filter(own_site.is_running, own_site.containers())) == [kept_container], 25
    )

    own_site.cli_json("gc")

    assert own_site.containers() == {kept_container}
    assert len(list((own_site.home / "sandboxes").iterdir())) == 1
    assert value_of(lab, "1") == 1
    with own_site.open() as orch:
        statuses = {info.id: info.status for info in orch.episodes()}
        assert statuses == {expiring: "expired", kept: "running"}
        assert orch.episode(expiring).submit().score == 1
        assert len(orch.episode(expiring).diff().added) == 1


def test_steps_and_heartbeats_renew_the_lease(orch):
    with orch.start("lab", "add-one", limits={"idle_seconds": 2}) as episode:
        for renew in (episode.heartbeat, lambda: episode.execute("1")) * 2:
            time.sleep(0.8)
            renew()
        assert episode.status() == "running"
        eventually(lambda: episode.status() == "expired")
        with pytest.raises(errors.EpisodeEnded, match="expired"):
            episode.execute("1")


@pytest.mark.parametrize(
    "doing",
    [
        "orch.start(lab, 'add-one').execute('while True: pass')",
        "while True: orch.start(lab, 'add-one').fork(3)",
    ],
)
def test_ctrl_c_cleans_up(own_site, doing):
    script = f"{OPEN}lab = {str(LAB)!r}\norch.start(lab, 'add-one')\nprint()\n{doing}"
    with own_site.process("-c", script, warm=2) as process:
        process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        process.wait(60)

    assert own_site.containers() == set()
    assert {info["status"] for info in own_site.cli_json("episodes", "list")} == {"cancelled"}


@pytest.mark.parametrize(
    ("how", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "running")]
)
def test_a_server_ends_its_episodes_on_ctrl_c_and_leaves_them_on_sigterm(own_site, how, status):
    with own_site.server() as server:
        with Orchestrator(server.url, API_KEY) as orch:
            episode = orch.start("support-desk", "incident-triage", detach=True)
        server.send_signal(how)
        server.wait(60)

    assert own_site.containers() == ({episode.container_id} if status == "running" else set())
    assert own_site.cli_json("episodes", "show", episode.id)["status"] == status


def test_a_full_disk_errors_the_episode_and_keeps_its_trace(back_end, tmp_path):
    """The disk is a private tmpfs, and is shrunk to what it holds rather than filled."""
    require(root=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "small", tmp_path], check=True)
    try:
        with closing(Site(back_end, tmp_path / "home")) as site, site.open() as orch:
            victim, bystander = orch.start(LAB, "add-one"), orch.start(LAB, "add-one")
            victim.execute("x = 1")
            disk = os.statvfs(tmp_path)
            used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
            subprocess.run(["mount", "-o", f"remount,size={used}", tmp_path], check=True)

            with pytest.raises(errors.EpisodeErrored) as failure:
                victim.execute("print('x' * 50_000)")

            assert (failure.value.cause, victim.submit().score) == ("disk", None)
            assert [step["code"] for step in steps_of(victim)] == ["x = 1"]
            bystander.act("add", name="done")
            assert bystander.submit().passed
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_kill_from_outside_is_not_blamed_on_memory_that_the_episode_survived(orch, site):
    greedy = "import os, time\nfor _ in range(30):\n if not os.fork():\n  b = b'x' * (25 << 20); time.sleep(9)\ntime.sleep(9)"
    with orch.start("lab", "add-one", limits={"memory_mb": 64, "scratch_mb": 1}) as episode:
        assert episode.execute(greedy).error.kind == "memory"
        assert value_of(episode, "1") == 1
        site.kill(episode.container_id)
        assert episode.submit().status == "errored"


@pytest.mark.only("docker")
def test_a_slot_is_freed_when_another_controller_ended_the_episode_first(own_site):
    with own_site.open(max_episodes=1, queue_seconds=5) as owner, own_site.open() as other:
        episode = owner.start(LAB, "add-one")
        store = other._session.service._store
        record = store.get("default", episode.id)
        store.end(record, Result("cancelled", record.origin.limits))

        assert episode.cancel().status == "cancelled"
        assert owner.start(LAB, "add-one").status() == "running"


@pytest.mark.only("docker")
def test_a_list_notices_episodes_that_ended_with_nobody_there(own_site):
    with own_site.open() as orch:
        episode = orch.start(LAB, "add-one", limits={"idle_seconds": 1}, detach=True)
    eventually(lambda: not own_site.is_running(episode.container_id))
    with own_site.open() as orch:
        assert (orch.episodes(status="running"), orch.episodes()[0].status) == ([], "expired")
