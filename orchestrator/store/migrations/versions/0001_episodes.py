"""Episodes and their events."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "episodes",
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
    )
    op.create_index("episodes_by_tenant", "episodes", ["tenant", "id"])
    op.create_index("episodes_by_status", "episodes", ["status", "tenant", "id"])
    op.create_index("episodes_by_key", "episodes", ["tenant", "key"], unique=True)
    op.create_table(
        "events",
        sql.Column("episode", sql.String(40), sql.ForeignKey("episodes.id"), primary_key=True),
        sql.Column("position", sql.Integer, primary_key=True),
        sql.Column("tenant", sql.String(100), nullable=False),
        sql.Column("step", sql.Integer),
        sql.Column("seconds", sql.Float),
        sql.Column("key", sql.String(400)),
        sql.Column("fingerprint", sql.String(64)),
        sql.Column("body", sql.Text, nullable=False),
    )
    keyed = sql.text("key IS NOT NULL")
    op.create_index(
        "events_by_key",
        "events",
        ["episode", "key"],
        unique=True,
        sqlite_where=keyed,
        postgresql_where=keyed,
    )
