"""Opens SQLite or PostgreSQL, and brings it to the newest schema."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from nodemend.errors import ConfigError, NodemendError
from nodemend.text import printable
from nodemend_aggregator.store.change import StoreError

FILE_NAME = "nodemend.db"
MOVED = "nodemend.db.moved"  # an empty file: all that is in the SQLite store is in PostgreSQL too
# Without these, a connection to a host that has vanished would hang for a quarter of an hour. The URL's own win.
_LIBPQ = {
    "application_name": "nodemend",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "tcp_user_timeout": "10000",
}
_VERSIONS = sa.table("alembic_version", sa.column("version_num"))
_SCHEMA_LOCK = int.from_bytes(b"nodemend")


@contextlib.contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise StoreError(printable(f"the store failed ({' '.join(str(error.orig).split())})")) from None


@contextlib.contextmanager
def own_state_dir(state_dir: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            state_dir.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((state_dir / "aggregator.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NodemendError(f"another aggregator is using {state_dir}") from None
        except OSError as error:
            raise NodemendError(f"cannot use the state directory {state_dir}: {error.strerror}") from None
        yield


@contextlib.contextmanager
def open_database(state_dir: Path) -> Iterator[sa.Engine]:
    """The SQLite store, for one aggregator alone."""
    path = state_dir / FILE_NAME
    with own_state_dir(state_dir), sqlite(path) as engine:
        try:
            with engine.begin() as db:
                upgrade(db)
            with contextlib.closing(engine.raw_connection()) as raw:  # it cannot be set within a transaction
                raw.cursor().execute("PRAGMA journal_mode = WAL")
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            raise NodemendError(f"cannot open {path}: {getattr(error, 'orig', error)}") from None
        (state_dir / MOVED).unlink(missing_ok=True)
        yield engine


def require_moved(state_dir: Path) -> None:
    if (state_dir / FILE_NAME).exists() and not (state_dir / MOVED).exists():
        raise NodemendError(
            f"with `database`, the holds, pause and revocations in {state_dir / FILE_NAME} would be lost. "
            "Run `nodemend store move`, or take that file away"
        )


@contextlib.contextmanager
def sqlite(path: Path) -> Iterator[sa.Engine]:
    def on_connect(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # the driver's own BEGIN leaves out DDL, and a migration is all or nothing
        connection.execute("PRAGMA synchronous = FULL")  # an acknowledgement promises that a power cut loses nothing

    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
    sa.event.listen(engine, "connect", on_connect)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    try:
        yield engine
    finally:
        engine.dispose()


@contextlib.contextmanager
def postgresql(url: str) -> Iterator[sa.Engine]:
    """Nothing is contacted yet."""
    import psycopg

    try:
        settings: dict[str, Any] = _LIBPQ | psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its message quotes the URL, with any password
        raise ConfigError("database: libpq does not accept this URL") from None

    def connect() -> psycopg.Connection[Any]:
        connection = psycopg.connect(**settings)
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")
        connection.commit()
        return connection

    engine = sa.create_engine("postgresql+psycopg://", creator=connect, isolation_level="READ COMMITTED")
    try:
        yield engine
    finally:
        engine.dispose()


def version(db: sa.Connection) -> str | None:
    """None for an empty database. One that a later release has written is refused."""
    if not sa.inspect(db).has_table(_VERSIONS.name):
        return None
    stored: str | None = db.scalar(sa.select(_VERSIONS.c.version_num))
    if stored and stored not in {each.revision for each in ScriptDirectory.from_config(_config()).walk_revisions()}:
        name = db.engine.url.database or "the database"
        raise NodemendError(f"{name} was written by a newer nodemend, and is left untouched")
    return stored


def upgrade(db: sa.Connection, to: str = "head") -> None:
    if db.dialect.name == "postgresql":  # aggregators often start together
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
    version(db)
    config = _config()
    config.attributes["connection"] = db
    alembic.command.upgrade(config, to)


def _config() -> alembic.config.Config:
    config = alembic.config.Config()
    config.set_main_option("script_location", f"{__package__}:migrations")
    return config
