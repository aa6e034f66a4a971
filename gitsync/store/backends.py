"""The two kinds of database. On both, one transaction writes at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, UsageError

_WRITE_LOCK = 0x67697473796E63  # "gitsync"
# A replica that freezes in a transaction must not keep the others from writing.
_SESSION = "SET idle_in_transaction_session_timeout = '10s'; SET statement_timeout = '30s'"
_CONNECTING = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}


@dataclass(frozen=True)
class Backend:
    engine: Engine
    name: str  # For errors: it holds no password.
    remedy: str
    is_shared: bool = False

    def begin(self, connection: Connection, *, writes: bool) -> None:
        """One transaction writes at a time, so ids are also committed in order."""
        if not self.is_shared:
            # One that read first and then wrote would fail at once beside another process.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        elif writes:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")


def sqlite(path: Path) -> Backend:
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.isolation_level = None  # The driver's own BEGIN would leave migrations out.
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")

    return Backend(engine, str(path), "Check the disk's free space and permissions.")


def postgres(address: str) -> Backend:
    url = postgres_url(address)
    try:
        engine = create_engine(url.set(drivername="postgresql+psycopg"), pool_size=2)
    except ImportError:
        remedy = "Install gitsync with its extra: pip install '.[postgres]' in its checkout."
        raise GitsyncError("`database` needs the PostgreSQL driver", remedy=remedy) from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.execute(_SESSION)
        connection.commit()

    name = f"the database {url.database} at {url.host or 'its socket'}"
    return Backend(engine, name, "Check that PostgreSQL is up, and `database`.", is_shared=True)


def postgres_url(address: str) -> URL:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        remedy = "Write it like postgresql://USER:PASSWORD@HOST/NAME."
        raise UsageError("`database` is not a PostgreSQL URL", remedy=remedy)
    for password in filter(None, (url.password, url.query.get("password"))):
        secrets.remember(str(password))
    return url.set(drivername="postgresql", query={**_CONNECTING, **url.query})
