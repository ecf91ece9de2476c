"""The receipts of machine commands in PostgreSQL, where a leader on another host finds them.

A node has one row, for its latest command. While that runs, its supervisor raises the row's beat.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import psycopg

POLL_SECONDS = 0.5
BEATS = 4  # missed ones, after which a command's host counts as lost
FINISH_SECONDS = 600.0  # for which a supervisor tries to leave its receipt

_READ = "SELECT key, beat, error, answer FROM receipts WHERE node = %s"
_CLAIM = """
    INSERT INTO receipts (node, key, beat) VALUES (%s, %s, 0)
    ON CONFLICT (node) DO UPDATE SET key = excluded.key, beat = receipts.beat + 1, error = NULL, answer = NULL
    WHERE receipts.beat = %s RETURNING node
"""
_BEAT = "UPDATE receipts SET beat = beat + 1 WHERE node = %s AND key = %s RETURNING node"
_FINISH = "UPDATE receipts SET beat = beat + 1, error = %s, answer = %s WHERE node = %s AND key = %s RETURNING node"


class Receipts:
    def __init__(self, url: str, beat_seconds: float) -> None:
        self.url, self.beat_seconds = url, beat_seconds

    async def claim(self, node: str, key: str, *, repeatable: bool) -> dict[str, str]:
        """Waits for the node's running command. Gives this one's receipt, or nothing if it is now ours to run."""
        loop = asyncio.get_running_loop()
        seen, since = None, 0.0
        while True:
            try:
                row = await asyncio.to_thread(self._execute, _READ, node)
                last, beat, error, answer = row or ("", -1, "", "")
                if row != seen:
                    seen, since = row, loop.time()
                if error is not None or loop.time() - since > BEATS * self.beat_seconds:
                    if last == key and (error == "" or not repeatable):
                        lost = "the host that ran the command is lost, so its outcome is unknown"
                        return {"error": lost if error is None else error, "answer": answer or ""}
                    if await asyncio.to_thread(self._execute, _CLAIM, node, key, beat):
                        return {}
            except psycopg.Error:
                seen = None  # no supervisor can show that it lives either
            await asyncio.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def beating(self, node: str, key: str) -> Iterator[None]:
        over = threading.Event()

        def beat() -> None:
            while not over.wait(self.beat_seconds):
                with contextlib.suppress(psycopg.Error):
                    self._execute(_BEAT, node, key)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def finish(self, node: str, key: str, error: str, answer: str) -> None:
        deadline = time.monotonic() + FINISH_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(psycopg.Error):
                self._execute(_FINISH, error.replace("\0", ""), answer.replace("\0", ""), node, key)
                return
            time.sleep(POLL_SECONDS)

    def _execute(self, statement: str, *values: object) -> tuple[Any, ...] | None:
        """On a connection of its own, since more commands may run at once than the server has connections."""
        with psycopg.connect(self.url, autocommit=True, connect_timeout=5, tcp_user_timeout=10_000) as connection:
            return connection.execute(statement, values).fetchone()
