"""What agent code finds in the kernel."""

import pytest
from rig import value_of

pytestmark = [pytest.mark.quick, pytest.mark.gvisor]


def test_it_behaves_like_a_notebook(lab):
    assert lab.execute("x = 20\ndef double(): return 2 * x").output == ""
    assert lab.execute("x += 1\ndouble()").output == "42\n"
    assert (
        lab.execute("import sys; print('a'); print('b', file=sys.stderr); None").output == "a\nb\n"
    )
    assert lab.execute("'é\u2028'\r\n").output == "'é\\u2028'\n"
    assert lab.execute("").error is None
    assert "SyntaxError" in lab.execute("def (").error.message


def test_an_error_keeps_the_output_and_shows_only_the_agents_lines(lab):
    lab.execute("import json\ndef parse(text):\n    return json.loads(text)")

    step = lab.execute("y = 1\nprint('before', end='')\nparse('{')")

    assert (step.output, step.error.kind) == ("before", "exception")
    assert "return json.loads(text)" in step.error.message
    assert [line.split('"')[1] for line in step.error.message.splitlines() if "File " in line] == [
        "<cell 2>",
        "<cell 1>",
    ]
    assert value_of(lab, "y") == 1


def test_the_standard_library_works(lab):
    code = """
import asyncio, concurrent.futures, dataclasses, multiprocessing, pickle, shutil, sqlite3, tempfile
@dataclasses.dataclass
class Point:
    x: int
async def later():
    await asyncio.sleep(0.001)
    return 1
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    names = list(pool.map(lambda n: apis.lab.items([n])[0]["name"], [1, 2, 3] * 20))
with multiprocessing.Pool(2) as pool:
    absolute = pool.map(abs, [-1, -2])
with tempfile.TemporaryDirectory() as folder:
    sqlite3.connect(f"{folder}/db").execute("create table t (x)")
    shutil.copy2(f"{folder}/db", f"{folder}/copy")
pickle.loads(pickle.dumps(Point(3))).x, asyncio.run(later()), names[-3:], absolute
"""
    assert value_of(lab, code) == (3, 1, ["item 0", "item 1", "item 2"], [1, 2])


def test_apis_and_the_requester_reach_the_same_functions(lab):
    assert value_of(lab, "apis.lab.add('a', due='2030-05-01')['due']") == "2030-05-01"
    assert value_of(lab, "requester.post('/lab/add', {'name': 'b'})['id']") == 5
    assert value_of(lab, "requester.patch('/lab/items/5', json={'name': 'c'})['name']") == "c"
    assert value_of(lab, "[item['name'] for item in requester.get('/lab/items?ids=4&ids=5')]") == [
        "a",
        "c",
    ]
    assert value_of(lab, "requester.delete('/lab/items/4')") is None
    assert (
        "Did you mean 'GET /lab/items'" in lab.execute("requester.get('/lab/itms')").error.message
    )
    assert "Usage: lab.remove(item_id)" in lab.execute("apis.lab.remove(1, 2)").error.message
    assert "given twice" in lab.execute("apis.lab.remove(1, item_id=2)").error.message
    caught = "try: apis.lab.remove(99)\nexcept ApiError as error: found = error.status\nfound"
    assert value_of(lab, caught) == 404


def test_docs_can_be_listed_shown_and_searched(lab):
    assert value_of(lab, "dir(apis)") == ["annex", "api_docs", "lab"]
    assert "rename" in value_of(lab, "dir(apis.lab)")
    assert value_of(lab, "apis.api_docs.search('adding an item')[0]['name']") == "lab.add"
    doc = value_of(lab, "apis.api_docs.show_api('lab.add')")
    assert (doc["method"], doc["path"], doc["parameters"]["required"]) == (
        "POST",
        "/lab/add",
        ["name"],
    )
    assert "due" in doc["response"]["properties"]


def test_the_clock_is_the_tasks_and_moves_only_with_writes(lab):
    lab.execute("import time; from datetime import date, datetime")
    now = "datetime.now().isoformat(), time.strftime('%F %T'), str(date.today()), time.time()"

    assert value_of(lab, f"time.sleep(0.01); apis.lab.items(); {now}") == (
        "2030-01-07T09:00:00",
        "2030-01-07 09:00:00",
        "2030-01-07",
        1894006800,
    )
    assert value_of(lab, f"apis.lab.wait(hours=24); {now}")[0] == "2030-01-08T09:00:01"
    lab.act("add", name="by an action")
    assert value_of(lab, now)[0] == "2030-01-08T09:00:02"
    assert value_of(lab, "a = time.monotonic(); time.sleep(0.01); time.monotonic() - a > 0.009")


def test_the_kernels_randomness_does_not_follow_from_the_seed(orch):
    draws = set()
    for _ in range(2):
        with orch.start("lab", "add-one", seed=1) as episode:
            draws.add(value_of(episode, "import random; random.random()"))
    assert len(draws) == 2
