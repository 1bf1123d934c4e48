"""The HTTP interface, as a client sees it."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import schemathesis
from rig import API_KEY, LAB

from orchestrator import Orchestrator, errors

START = {"environment": "support-desk", "task": "incident-triage", "seed": 7}


@pytest.fixture
def started(http):
    response = http.post("/v1/episodes", json=START)
    assert response.status_code == 201
    yield response.json()
    http.delete(f"/v1/episodes/{response.json()['id']}")


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["detail"]


@pytest.mark.quick
def test_an_episode_from_start_to_trace(http, started):
    base = f"/v1/episodes/{started['id']}"
    assert http.get("/health").json() == {"status": "ok"}
    assert "support-desk" in [one["name"] for one in http.get("/v1/environments").json()]
    assert http.get("/v1/environments/support-desk/tasks").json()[0]["name"] == "incident-triage"
    assert (started["status"], "TCK-100" in started["instruction"]) == ("running", True)

    action = {
        "action": "set_priority",
        "parameters": {"ticket_id": "TCK-100", "priority": "critical"},
    }
    assert http.post(f"{base}/actions", json=action).json()["result"]["priority"] == "critical"
    mark = http.post(f"{base}/checkpoints").json()["id"]
    step = http.post(f"{base}/execute", json={"code": "print(1); 1/0", "timeout": 5}).json()
    assert (step["output"], step["truncated"], step["error"]["kind"]) == ("1\n", False, "exception")
    assert http.post(f"{base}/restore", json={"checkpoint": mark}).json()["step"] == 1
    [twin] = http.post(f"{base}/fork", json={"count": 1}).json()
    assert http.delete(f"/v1/episodes/{twin['id']}").json()["status"] == "cancelled"
    assert http.post(f"{base}/evaluate").json()["score"] == 0.25
    assert http.get(f"{base}/diff").json()["changed"][0]["key"] == "TCK-100"
    assert (
        http.post(f"{base}/submit").json()["status"] == http.get(base).json()["status"] == "failed"
    )
    assert problem(http.post(f"{base}/execute", json={"code": "1"}))[0] == 409
    trace = http.get(f"{base}/trace").text
    assert [json.loads(line)["type"] for line in trace.splitlines()][::6] == ["start", "end"]
    assert http.post("/v1/replays", json={"trace": trace}).json()["matches"]


@pytest.mark.quick
def test_bad_requests_get_a_problem_and_change_nothing(http, started):
    execute = f"/v1/episodes/{started['id']}/execute"
    before = http.get("/v1/episodes").json()
    endless = (b" " * 65536 for _ in range(200))
    for request, status, hint in [
        (
            {"url": "/v1/episodes", "json": START | {"environment": "suport-desk"}},
            404,
            "support-desk",
        ),
        (
            {"url": "/v1/episodes", "json": START | {"environment": str(LAB)}},
            404,
            "Unknown environment",
        ),
        ({"url": "/v1/episodes", "json": START | {"task": "triage"}}, 404, "incident-triage"),
        ({"url": "/v1/episodes", "json": START | {"seed": "7"}}, 422, "'seed'"),
        ({"url": "/v1/episodes", "json": START | {"sed": 7}}, 422, "Did you mean 'seed'?"),
        ({"url": "/v1/episodes", "json": {}}, 422, "environment"),
        ({"url": execute, "content": b'{"code": '}, 400, "not JSON"),
        ({"url": execute, "content": b'{"code": "\xff"}'}, 400, "not JSON"),
        ({"url": execute, "content": b"[" * 100_000}, 400, "nested"),
        ({"url": execute, "json": ["1"]}, 422, "object"),
        ({"url": execute, "json": {"code": "1", "episode": "ep_other"}}, 422, "path"),
        ({"url": execute, "content": b" " * (9 << 20)}, 413, "8 MB"),
        ({"url": execute, "content": endless}, 413, "8 MB"),
        ({"url": "/v1/episodes/ep_none/execute", "json": {"code": "1"}}, 404, "ep_none"),
        ({"url": "/v1/nothing"}, 404, "/openapi.json"),
        ({"url": "/health"}, 405, "Not Allowed"),
    ]:
        found, detail = problem(http.post(**request))
        assert (found, hint in detail) == (status, True), detail
    assert http.get("/v1/episodes").json() == before
    assert len(http.get(f"/v1/episodes/{started['id']}/trace").text.splitlines()) == 1


@pytest.mark.quick
def test_every_route_wants_a_key_and_an_agents_token_opens_few(http, url, started):
    open_to_agents = set()
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method in methods if path != "/health" else ():
            target = url + path.format(episode=started["id"], name="support-desk")
            for wrong in (
                "",
                "Bearer ",
                "Bearer wrong",
                f"Bearer {started['id']}.{'0' * 40}",
                b"Bearer \xe9",
            ):
                headers = {"Authorization": wrong.strip()}
                assert problem(http.request(method, target, headers=headers))[0] == 401
            as_agent = {"Authorization": f"Bearer {started['agent_token']}"}
            if http.request(method, target, headers=as_agent).status_code != 403:
                open_to_agents.add(f"{method} {path.removeprefix('/v1/episodes/{episode}')}")

    assert open_to_agents == {"get ", "get /apps", "post /execute", "post /actions", "post /submit"}


@pytest.mark.quick
def test_an_agent_learns_neither_its_seed_nor_its_verdict(http, url, started):
    headers = {"Authorization": f"Bearer {started['agent_token']}"}
    view = {"id": started["id"], "instruction": started["instruction"]}
    with httpx.Client(base_url=f"{url}/v1/episodes/", headers=headers) as agent:
        other = http.post("/v1/episodes", json=START).json()["id"]
        assert problem(agent.post(f"{other}/execute", json={"code": "1"}))[0] == 404
        http.delete(f"/v1/episodes/{other}")
        assert agent.get(started["id"]).json() == view | {"status": "running"}
        key = {"Idempotency-Key": "shared"}
        assert agent.post(f"{started['id']}/execute", json={"code": "1"}, headers=key).is_success
        assert http.post(f"/v1/episodes/{started['id']}/evaluate", headers=key).is_success

        assert agent.post(f"{started['id']}/submit").json() == view | {"status": "ended"}

        assert agent.get(started["id"]).json() == view | {"status": "ended"}
        assert "failed" not in agent.post(f"{started['id']}/execute", json={"code": "1"}).text


@pytest.mark.quick
def test_apps_are_plain_http_with_openapi(http, started):
    base = f"/v1/episodes/{started['id']}/apps"
    schema = http.get(f"{base}/desk/openapi.json").json()
    schemathesis.openapi.from_dict(schema).validate()
    assert schema["servers"] == [{"url": base}]
    assert "put" in schema["paths"]["/desk/tickets/{ticket_id}/priority"]

    assert (
        http.put(f"{base}/desk/tickets/TCK-100/priority", json={"priority": "low"}).json()[
            "priority"
        ]
        == "low"
    )
    found = http.get(f"{base}/desk/tickets", params={"query": "is down", "page": 1}).json()
    assert [ticket["id"] for ticket in found["tickets"]] == ["TCK-100"]
    assert problem(http.get(f"{base}/desk/tickets/a%2Fb")) == (404, "Ticket 'a/b' does not exist.")
    assert problem(http.get(f"{base}/desk/customers/one"))[0] == 422
    assert problem(http.post(f"{base}/desk/tickets/TCK-100/resolve"))[0] == 409
    assert problem(http.get(f"{base}/dsk/openapi.json"))[0] == 404


@pytest.mark.only("docker")
def test_a_server_makes_and_keeps_a_private_key_that_the_cli_finds(own_site):
    with own_site.server(api_key="", max_episodes=1, queue_seconds=0) as server:
        key_file = own_site.home / "api-key"
        assert server.url.startswith("http://127.0.0.1:")
        assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
        assert own_site.cli_json(
            "episodes", "start", "support-desk", "--task", "incident-triage", url=server.url
        )
        full = httpx.post(
            f"{server.url}/v1/episodes",
            json=START,
            headers={"Authorization": f"Bearer {key_file.read_text()}"},
        )
        assert (problem(full)[0], int(full.headers["Retry-After"]) >= 1) == (429, True)
        with Orchestrator(server.url, "wrong") as orch, pytest.raises(errors.Unauthorized):
            orch.episodes()

    gone = own_site.cli("episodes", "list", url=server.url)
    assert (gone.returncode, "No server answers" in gone.stderr) == (4, True)


@pytest.mark.only("docker")
def test_schemathesis_finds_nothing(own_site, tmp_path):
    """Once with made-up names, and once with the ids of a live episode, so as to get past 404."""
    with (
        own_site.server(max_episodes=8, queue_seconds=0) as server,
        Orchestrator(server.url, API_KEY) as orch,
    ):
        episode = orch.start(**START, limits={"step_seconds": 1})
        real = f'[parameters]\n"path.episode" = "{episode.id}"\n"path.name" = "support-desk"\n'
        for config, options in (
            ("", []),
            (real, ["--exclude-operation-id", "Submit", "--exclude-method", "DELETE"]),
        ):
            (tmp_path / "schemathesis.toml").write_text(config)
            command = [
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{server.url}/openapi.json",
            ]
            command += [
                "--header",
                f"Authorization: Bearer {API_KEY}",
                "--seed",
                "1",
                "--max-examples",
                "25",
            ]
            # A name that fits the schema may still name nothing, or code may be both kinds of step.
            command += [
                "--exclude-checks",
                "positive_data_acceptance",
                "--phases",
                "coverage,fuzzing",
                *options,
            ]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-6000:]
        assert len(episode.trace()) > 5
