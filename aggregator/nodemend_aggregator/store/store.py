"""Node records and the fault history. Queries run in threads, and writes one at a time."""

import asyncio
import dataclasses
import functools
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar

import sqlalchemy as sa

from nodemend.errors import NodemendError
from nodemend.v1.cluster_pb2 import ListHistoryRequest, Node
from nodemend.v1.fault_pb2 import Fault
from nodemend_aggregator.store.schema import history, nodes

T = TypeVar("T")
PRUNE_ROWS = 2000  # in one transaction, so that reports get in between

_DROP_NODE = nodes.delete().where(nodes.c.name == sa.bindparam("of"))
_UPDATE_FAULT = history.update().where(
    history.c.node == sa.bindparam("of"), history.c.fault_id == sa.bindparam("id"), history.c.ended.is_(None)
)


class StoreError(NodemendError):
    pass


@dataclasses.dataclass(frozen=True)
class Change:
    name: str
    before: Node | None
    after: Node | None
    ended: Sequence[Fault]

    @functools.cached_property
    def _continuing(self) -> dict[str, Fault]:
        over = {fault.id for fault in self.ended}
        return {fault.id: fault for fault in (self.before or Node()).faults if fault.id not in over}

    @property
    def begun(self) -> list[Fault]:
        return [fault for fault in (self.after or Node()).faults if fault.id not in self._continuing]

    @property
    def altered(self) -> list[Fault]:
        return [fault for fault in (self.after or Node()).faults if self._continuing.get(fault.id, fault) != fault]


class Store:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._writing = asyncio.Lock()

    async def records(self) -> list[Node]:
        return await self._run(lambda db: [Node.FromString(blob) for blob in db.scalars(sa.select(nodes.c.record))])

    async def save(self, changes: Sequence[Change]) -> None:
        """All of them or none."""

        def write(db: sa.Connection) -> None:
            for change in changes:
                _write(db, change)

        async with self._writing:
            await self._run(write)

    async def history(self, request: ListHistoryRequest, *, after: int, limit: int) -> list[tuple[int, Fault]]:
        query = sa.select(history.c.position, history.c.fault).where(history.c.position > after)
        if request.node:
            query = query.where(history.c.node == request.node)
        if request.kinds:
            query = query.where(history.c.kind.in_(list(request.kinds)))
        if request.HasField("since"):
            query = query.where(history.c.ended.is_(None) | (history.c.ended >= request.since.ToMicroseconds()))
        query = query.order_by(history.c.position).limit(limit)
        return await self._run(lambda db: [(position, Fault.FromString(blob)) for position, blob in db.execute(query)])

    async def prune(self, ended_before: datetime, keep: int) -> None:
        """Deletes faults that ended too long ago, or that are not among the newest `keep`. Present ones stay."""
        newest_surplus = sa.select(history.c.position).order_by(history.c.position.desc()).offset(keep).limit(1)
        surplus = await self._run(lambda db: db.scalar(newest_surplus) or 0)
        for old in (
            history.c.ended < int(ended_before.timestamp() * 1e6),
            history.c.ended.is_not(None) & (history.c.position <= surplus),
        ):
            rows = sa.select(history.c.position).where(old).limit(PRUNE_ROWS)
            while await self._delete(history.delete().where(history.c.position.in_(rows))) == PRUNE_ROWS:
                pass

    async def _delete(self, statement: sa.Delete) -> int:
        async with self._writing:
            return await self._run(lambda db: db.execute(statement).rowcount)

    async def _run(self, work: Callable[[sa.Connection], T]) -> T:
        def transaction() -> T:
            try:
                with self._engine.begin() as connection:
                    return work(connection)
            except sa.exc.DBAPIError as error:
                raise StoreError(f"the store failed ({error.orig})") from None

        return await asyncio.to_thread(transaction)


def _write(db: sa.Connection, change: Change) -> None:
    if change.before is not None:
        db.execute(_DROP_NODE, {"of": change.name})
    if change.after is not None:
        db.execute(nodes.insert(), {"name": change.name, "record": change.after.SerializeToString()})
    for fault in (*change.ended, *change.altered):
        ended = fault.end_time.ToMicroseconds() if fault.HasField("end_time") else None
        db.execute(
            _UPDATE_FAULT, {"of": change.name, "id": fault.id, "ended": ended, "fault": fault.SerializeToString()}
        )
    for fault in change.begun:
        row = {"node": change.name, "fault_id": fault.id, "kind": fault.kind, "fault": fault.SerializeToString()}
        db.execute(history.insert(), row)
