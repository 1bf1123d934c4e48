"""The asyncio SDK."""

import asyncio
import inspect

import pytest
from rig import API_KEY, LAB, eventually

import orchestrator
from orchestrator import AsyncEpisode, AsyncOrchestrator, Episode, Orchestrator

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("plain", "twin"), [(Orchestrator, AsyncOrchestrator), (Episode, AsyncEpisode)]
)
def test_it_has_the_same_methods(plain, twin):
    def methods(kind):
        public = inspect.getmembers(kind, inspect.isfunction)
        return {
            name: list(inspect.signature(method).parameters)
            for name, method in public
            if name[0] != "_"
        }

    assert methods(twin) == methods(plain)


def test_every_public_name_can_be_imported():
    assert [
        getattr(orchestrator, name).__name__ for name in orchestrator.__all__
    ] == orchestrator.__all__


@pytest.mark.parametrize("remote", [False, True])
def test_episodes_run_side_by_side(site, url, remote):
    async def play(orch, number):
        async with orch.start("lab", "add-one", seed=number) as episode:
            await episode.execute(f"n = {number}")
            [twin] = await episode.fork()
            await twin.act("add", name="done")
            return (await twin.execute("n")).output, (await twin.submit()).passed

    async def main():
        async with (
            AsyncOrchestrator(url, API_KEY)
            if remote
            else AsyncOrchestrator(**site.settings) as orch
        ):
            spinner = await asyncio.create_task(orch.start("lab", "add-one"))
            spinning = asyncio.create_task(spinner.execute("import time; time.sleep(99)"))
            results = await asyncio.gather(*(play(orch, number) for number in range(2)))
            await (await orch.episode(spinner.id)).cancel()
            with pytest.raises(orchestrator.OrchestratorError, match="cancelled"):
                await spinning
            return results

    assert asyncio.run(main()) == [("0\n", True), ("1\n", True)]


def test_a_cancelled_start_leaves_no_episode_running(own_site):
    async def main():
        async with AsyncOrchestrator(**own_site.settings) as orch:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(orch.start(LAB, "add-one"), 0.02)
            await asyncio.to_thread(eventually, lambda: orch.sync.episodes(status="cancelled"))

    asyncio.run(main())
    assert own_site.containers() == set()
