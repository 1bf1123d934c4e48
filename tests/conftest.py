import os
from contextlib import ExitStack, closing

import httpx
import pytest
from hypothesis import HealthCheck, settings
from rig import API_KEY, LAB, Site, eventually

from orchestrator import Orchestrator

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("ORCHESTRATOR_")]:
    del os.environ[name]
os.environ["CANARY_OF_THE_CONTROLLER"] = "canary-in-controller-b6f4"


def pytest_generate_tests(metafunc):
    """Container tests run on both engines, and under gVisor too if they are marked for it."""
    if "back_end" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        also = ["gvisor"] if metafunc.definition.get_closest_marker("gvisor") else []
        metafunc.parametrize("back_end", only.args if only else ["docker", "podman", *also])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.markexpr == "quick":  # one engine is enough for the edit loop
        chosen = "docker" if os.path.exists("/var/run/docker.sock") else "podman"
        back_ends = [
            getattr(getattr(item, "callspec", None), "params", {}).get("back_end") for item in items
        ]
        items[:] = [
            item for item, one in zip(items, back_ends, strict=True) if one in (None, chosen)
        ]


class Shared:
    """One home for each back end, with an embedded controller and a server, made on first use."""

    def __init__(self, folders, stack):
        self._folders, self._stack, self._made = folders, stack, {}

    def site(self, back_end):
        def make():
            site = self._stack.enter_context(
                closing(Site(back_end, self._folders.mktemp(back_end)))
            )
            assert site.cli("environments", "add", "lab", LAB).returncode == 0
            self._stack.callback(lambda: eventually(lambda: not site.containers()))
            return site

        return self._once(("site", back_end), make)

    def embedded(self, back_end):
        site = self.site(back_end)
        return self._once(("embedded", back_end), lambda: self._stack.enter_context(site.open()))

    def url(self, back_end):
        site = self.site(back_end)
        return self._once(
            ("url", back_end), lambda: self._stack.enter_context(site.server(warm=1)).url
        )

    def _once(self, key, make):
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with ExitStack() as stack:
        yield Shared(tmp_path_factory, stack)


@pytest.fixture
def site(shared, back_end):
    return shared.site(back_end)


@pytest.fixture
def own_site(back_end, tmp_path):
    """A home that no other test uses, so that its containers can be counted."""
    with closing(Site(back_end, tmp_path / "home")) as site:
        yield site


@pytest.fixture
def orch(shared, back_end):
    return shared.embedded(back_end)


@pytest.fixture
def url(shared, back_end):
    return shared.url(back_end)


@pytest.fixture(params=["embedded", "remote"])
def any_orch(request, shared, back_end):
    remote = request.param == "remote"
    with (
        Orchestrator(shared.url(back_end), API_KEY)
        if remote
        else shared.site(back_end).open() as orch
    ):
        yield orch


@pytest.fixture
def http(url):
    with httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=60
    ) as client:
        yield client


@pytest.fixture
def lab(orch):
    with orch.start("lab", task="add-one") as episode:
        yield episode


@pytest.fixture
def desk(any_orch):
    with any_orch.start("support-desk", task="incident-triage", seed=7) as episode:
        yield episode
