"""The tables. A change here needs a migration beside it; a test compares the two."""

import sqlalchemy as sa

metadata = sa.MetaData()

nodes = sa.Table(
    "nodes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("record", sa.LargeBinary, nullable=False),  # a nodemend.v1.Node
)

history = sa.Table(
    "history",
    metadata,
    # Page tokens hold it, so it is never used twice. SQLite counts up only for a column of type INTEGER.
    sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("node", sa.Text, nullable=False),
    sa.Column("fault_id", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("ended", sa.BigInteger),  # microseconds since 1970; null while the fault is present
    sa.Column("fault", sa.LargeBinary, nullable=False),  # a nodemend.v1.Fault
    sa.Index("history_by_node", "node", "ended"),
    sa.Index("history_by_end", "ended"),
    sqlite_autoincrement=True,
)
