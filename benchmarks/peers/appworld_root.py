"""Builds a root with one small task, on AppWorld's real apps, so that no data need be downloaded.

What it writes derives from AppWorld's protected part. It stays in `.peers`: never commit it.
"""

import json
import os
from datetime import datetime
from pathlib import Path

from appworld.apps import get_all_apps
from appworld.apps.api_lib import CompanyNotifier
from appworld.collections.api_docs import ApiDocCollection
from appworld.collections.models import ModelCollection
from appworld.common.constants import CANARY_STRING, DB_VERSION
from freezegun import freeze_time

DATA = Path(os.environ["APPWORLD_ROOT"], "data")
NOW = datetime.fromisoformat("2023-05-18T12:00:00")
APPS = list(get_all_apps())
NAME = {"first_name": "Ada", "last_name": "Tester", "email": "ada@example.com"}
PERSON = NAME | {"phone_number": "5550000001"}
REQUIREMENTS = ["one note was added", "nothing else changed"]
EVALUATION = f"""
def evaluate(test, public_data, private_data, main_user, models, ground_truth_answer):
    with test({REQUIREMENTS[0]!r}):
        added, _, _ = models.changed_records("simple_note.Note")
        test.case([note.title for note in added], "==", ["Lunch"])
    with test({REQUIREMENTS[1]!r}):
        test.case([n for n in models.changed_model_names() if n.startswith("amazon")], "==", [])
"""


def dump(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


docs = ApiDocCollection.build(load_apps=tuple(get_all_apps(skip_admin=True)))
for app, apis in docs.items():
    marked = {name: {**doc, "canary_string": CANARY_STRING} for name, doc in apis.items()}
    dump(DATA / f"api_docs/standard/{app}.json", marked)

freeze_time(NOW).start()
base = ModelCollection.load(to_db_home_path=":memory:base", load_apps=APPS, create_db=True)
for app in get_all_apps(skip_admin=True, skip_api_docs=True, skip_supervisor=True):
    CompanyNotifier(app.replace("_", " ")).create_accounts(skip_if_exists=True)
base.admin.MainUser.create_save(**PERSON, birthday="1990-01-01")
base.simple_note.User.create_save(**NAME, password="secret", verified=True)
for number in range(100):
    base.simple_note.Note.create_save(user_id=1, title=f"Note {number}", content="Some text.")
base.save(str(DATA / "base_dbs"), format="full", delete_if_exists=True)
base.close()

for task_id in ("demo_1", "demo_2"):
    folder, instruction = DATA / "tasks" / task_id, "Make a note called Lunch."
    task = ModelCollection.load(
        to_db_home_path=f":memory:{task_id}",
        from_db_home_path=str(DATA / "base_dbs"),
        load_apps=APPS,
    )
    supervisor = task.supervisor.Supervisor.create_save(
        **PERSON, birthday="1990-01-01", sex="female"
    )
    task.supervisor.Task.create_save(supervisor_id=supervisor.id, instruction=instruction)
    task.save(str(folder / "dbs"), format="changes", delete_if_exists=True)
    task.close()
    specs = {"instruction": instruction, "supervisor": PERSON, "datetime": NOW.isoformat()}
    dump(folder / "specs.json", specs | {"db_version": DB_VERSION})
    counts = ("difficulty", "num_apps", "num_apis", "num_api_calls", "num_solution_code_lines")
    truth = {
        "answer": None,
        "public_data": {},
        "private_data": {},
        "test_data": [{"requirement": text, "label": "no_op_fail"} for text in REQUIREMENTS],
        "metadata": {"mode": "minimal", **dict.fromkeys(counts, 1)},
    }
    for name, value in truth.items():
        dump(folder / f"ground_truth/{name}.json", value)
    (folder / "ground_truth/evaluation.py").write_text(EVALUATION)
