"""The receipts of machine commands in PostgreSQL, where a leader on another host finds them.

A node has one row, for its latest command. A host that has gone quiet may only be cut off, with its command still
running. So one without a receipt is waited for until its own time-out has killed it.
"""

import asyncio
import contextlib
import time
from typing import Any

import psycopg

from nodemend_adapters.machines.supervisor import LAUNCH_SECONDS, OVERTAKEN

POLL_SECONDS = 0.5
FINISH_SECONDS = 600.0  # for which a supervisor tries to leave its receipt
LOST = "the host that ran the command left no receipt, so its outcome is unknown"

_NOW = "extract(epoch FROM clock_timestamp())::float8"
_READ = f"SELECT key, due, due < {_NOW}, error, answer FROM receipts WHERE node = %s"
_CLAIM = f"""
    INSERT INTO receipts (node, key, due) VALUES (%s, %s, {_NOW} + %s)
    ON CONFLICT (node) DO UPDATE SET key = excluded.key, due = excluded.due, error = NULL, answer = NULL
    WHERE receipts.due = %s RETURNING due
"""
# By the due time too: a receipt can come so late that the same key is being run again.
_FINISH = "UPDATE receipts SET error = %s, answer = %s WHERE node = %s AND key = %s AND due = %s RETURNING node"


class Receipts:
    def __init__(self, url: str) -> None:
        self.url = url

    async def claim(self, node: str, key: str, verb: str, seconds: float) -> dict[str, str] | float:
        """Waits for the node's running command. Gives this one's receipt, or its due time if it is ours to run."""
        waited = asked = False
        while True:
            try:
                row = await asyncio.to_thread(self._execute, _READ, node)
                last, due, overdue, error, answer = row or ("", 0, True, "", "")
                ours = asked and last == key and error is None  # but its answer was lost or late, so it is made anew
                if not ours:
                    if error is None and not overdue:
                        waited = True
                        await asyncio.sleep(POLL_SECONDS)
                        continue
                    if last == key and (error == "" or waited or verb == "replace"):
                        return {"error": LOST if error is None else error, "answer": answer or ""}
                    if waited and verb == "stop":
                        return {"error": OVERTAKEN}
                asked, began = True, time.monotonic()
                claimed = await asyncio.to_thread(self._execute, _CLAIM, node, key, seconds, due)
                asked = bool(claimed)
                if claimed and time.monotonic() - began < LAUNCH_SECONDS / 2:
                    return float(claimed[0])
            except psycopg.OperationalError:
                await asyncio.sleep(POLL_SECONDS)
            except psycopg.Error as failure:
                return {"error": f"cannot use the receipts in the database: {failure}"}

    def finish(self, node: str, key: str, due: float, error: str, answer: str) -> None:
        deadline = time.monotonic() + FINISH_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(psycopg.OperationalError):
                self._execute(_FINISH, error.replace("\0", ""), answer.replace("\0", ""), node, key, due)
                return
            time.sleep(POLL_SECONDS)

    def _execute(self, statement: str, *values: object) -> tuple[Any, ...] | None:
        """On a connection of its own, since more commands may run at once than the server has connections."""
        with psycopg.connect(self.url, autocommit=True, connect_timeout=5, tcp_user_timeout=10_000) as connection:
            return connection.execute(statement, values).fetchone()
