"""Opens the SQLite database in the state directory, for one aggregator alone, at the newest schema."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sa

from nodemend.errors import NodemendError

FILE_NAME = "nodemend.db"


@contextlib.contextmanager
def open_database(state_dir: Path) -> Iterator[sa.Engine]:
    with contextlib.ExitStack() as stack:
        try:
            state_dir.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((state_dir / "aggregator.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NodemendError(f"another aggregator is using {state_dir}") from None
        except OSError as error:
            raise NodemendError(f"cannot use the state directory {state_dir}: {error.strerror}") from None
        path = state_dir / FILE_NAME
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
        stack.callback(engine.dispose)
        sa.event.listen(engine, "connect", _on_connect)
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        try:
            _upgrade(engine)
        except alembic.util.CommandError:
            raise NodemendError(f"{path} was written by a newer nodemend, and is left untouched") from None
        except sa.exc.DBAPIError as error:
            raise NodemendError(f"cannot open {path}: {error.orig}") from None
        yield engine


def _on_connect(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN leaves out DDL, and a migration must be all or nothing
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # an acknowledgement promises that a power cut loses nothing


def _upgrade(engine: sa.Engine) -> None:
    config = alembic.config.Config()
    config.set_main_option("script_location", f"{__package__}:migrations")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        alembic.command.upgrade(config, "head")
