"""The tables as they are today. A change here needs a migration, and a new `REVISION`."""

import sqlalchemy as sql

REVISION = "0001"
metadata = sql.MetaData()

episodes = sql.Table(
    "episodes",
    metadata,
    sql.Column("id", sql.String(40), primary_key=True),
    sql.Column("tenant", sql.String(100), nullable=False),
    sql.Column("status", sql.String(16), nullable=False),
    sql.Column("key", sql.String(400)),
    sql.Column("fingerprint", sql.String(64)),
    sql.Column("epoch", sql.Integer, nullable=False),
    sql.Column("origin", sql.Text, nullable=False),
    sql.Column("placement", sql.Text),
    sql.Column("ended_at", sql.String(40)),
    sql.Column("result", sql.Text),
    sql.Column("diff", sql.Text),
    sql.Index("episodes_by_tenant", "tenant", "id"),
    sql.Index("episodes_by_status", "status", "tenant", "id"),
    sql.Index("episodes_by_key", "tenant", "key", unique=True),
)

_keyed = sql.text("key IS NOT NULL")
events = sql.Table(
    "events",
    metadata,
    sql.Column("episode", sql.String(40), sql.ForeignKey("episodes.id"), primary_key=True),
    sql.Column("position", sql.Integer, primary_key=True),
    sql.Column("tenant", sql.String(100), nullable=False),
    sql.Column("step", sql.Integer),
    sql.Column("seconds", sql.Float),
    sql.Column("key", sql.String(400)),
    sql.Column("fingerprint", sql.String(64)),
    sql.Column("body", sql.Text, nullable=False),
    sql.Index(
        "events_by_key", "episode", "key", unique=True, sqlite_where=_keyed, postgresql_where=_keyed
    ),
)
