"""Runs a long-lived command: its event loop, its log and its signals."""

import asyncio
import contextlib
import logging
import logging.handlers
import queue
import signal
from collections.abc import Awaitable, Callable, Iterator

import uvloop


def serve(main: Callable[[], Awaitable[None]], level: int = logging.INFO) -> None:
    """Until SIGTERM or SIGINT."""

    async def until_signalled() -> None:
        task = asyncio.ensure_future(main())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    with _logging(level):
        try:
            uvloop.run(until_signalled())
        except ExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__


@contextlib.contextmanager
def _logging(level: int) -> Iterator[None]:
    """Through a thread, because standard error may be a file on the very disk that has died."""
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    writer = logging.handlers.QueueListener(records, logging.StreamHandler())
    logging.basicConfig(
        level=max(level, logging.WARNING),
        format="%(asctime)s %(levelname)s %(message)s",
        handlers=[logging.handlers.QueueHandler(records)],
    )
    for package in ("nodemend_agent", "nodemend_aggregator", "nodemend_adapters", "nodemend_cli"):
        logging.getLogger(package).setLevel(level)
    writer.start()
    try:
        yield
    finally:
        writer.stop()
