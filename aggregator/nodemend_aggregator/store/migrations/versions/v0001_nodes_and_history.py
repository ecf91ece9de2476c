"""Nodes and their fault history."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "nodes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("node", sa.Text, nullable=False),
        sa.Column("fault_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("ended", sa.BigInteger),
        sa.Column("fault", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("history_by_node", "history", ["node", "ended"])
    op.create_index("history_by_end", "history", ["ended"])
