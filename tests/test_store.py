"""The store's schema, its migrations and its tenants."""

import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from rig import LAB

from orchestrator import errors
from orchestrator import operations as ops
from orchestrator.core.controller import Controller
from orchestrator.home import Home
from orchestrator.settings import Settings
from orchestrator.store import schema
from orchestrator.store.database import Database

pytestmark = pytest.mark.quick


def test_the_migrations_give_the_schema_that_the_code_uses(tmp_path):
    with closing(Database(Home(tmp_path))) as database, database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
    assert all("tenant" in table.c for table in schema.metadata.tables.values())


def test_a_store_from_a_newer_release_or_a_broken_one_is_refused_untouched(tmp_path):
    Database(Home(tmp_path)).close()
    path = tmp_path / "store" / "store.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(errors.StorageFailed, match="newer release"):
        Database(Home(tmp_path))

    other = Home(tmp_path / "other").folder("store") / "store.sqlite"
    other.write_text("not a database" * 99)
    with pytest.raises(errors.StorageFailed, match="not a database"):
        Database(Home(tmp_path / "other"))
    assert other.read_text() == "not a database" * 99


def test_tenants_share_no_episode_key_or_container(own_site):
    start = ops.Start(str(LAB), "add-one", reuse=True)
    with closing(Controller(Settings.load(**own_site.settings))) as controller:
        ours = controller.perform(start, "key", "us")
        with pytest.raises(errors.NotFound):
            controller.perform(ops.Execute(ours.id, "1"), tenant="them")
        controller.perform(ops.Submit(ours.id), tenant="us")

        theirs = controller.perform(start, "key", "them")

        assert (theirs.id != ours.id, theirs.container_id != ours.container_id) == (True, True)
        assert [info.id for info in controller.perform(ops.ListEpisodes(), tenant="them")] == [
            theirs.id
        ]
        with pytest.raises(errors.NotFound):
            controller.trace(ours.id, "them")
