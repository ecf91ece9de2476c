"""What each remedy was for, and what came of it.

A node's record used to count its restarts and replacements without their causes. They are put down to the troubles of
its last repair, so that one of those still gets the next remedy when it comes back.
"""

import sqlalchemy as sa
from alembic import op

from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.fault_pb2 import REMEDY_REPLACE, REMEDY_RESTART
from nodemend.v1.recovery_pb2 import Problem

revision = "0005"
down_revision = "0004"

_NODES = sa.table("nodes", sa.column("name", sa.Text), sa.column("record", sa.LargeBinary))


def upgrade() -> None:
    op.create_table(
        "attempts",
        sa.Column("node", sa.Text, primary_key=True),
        sa.Column("started", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("problem", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    db = op.get_bind()
    for name, blob in db.execute(sa.select(_NODES)).all():
        record = Node.FromString(blob)
        if _name_the_causes(record):
            db.execute(_NODES.update().where(_NODES.c.name == name).values(record=record.SerializeToString()))


def _name_the_causes(record: Node) -> bool:
    track, recovery = record.track, record.recovery if record.recovery.attempts else record.last_recovery
    # A title is the code, then any symptom, and then "on DEVICE".
    titles = [title.removesuffix(" (repeat offender)") for title in recovery.troubles]
    found = {
        (code, title.partition(" on ")[2])
        for code in track.repaired
        for title in titles
        if f"{title} ".startswith(f"{code} ")
    }
    if not track.repaired and track.replacements:
        found = {("not-ready", "")}
    remedies = [REMEDY_RESTART] * track.restarts + [REMEDY_REPLACE] * track.replacements
    for number, remedy in enumerate(remedies):
        for code, device in sorted(found):
            attempt = track.attempts.add(node=record.name, problem=Problem(code=code, device=device), remedy=remedy)
            attempt.boot_id = recovery.boot_id
            attempt.start_time.FromMilliseconds(recovery.steps[0].time.ToMilliseconds() + number)
    return bool(track.attempts)
