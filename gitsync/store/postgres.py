"""PostgreSQL, which replicas share. Neither a silent connection nor a frozen peer stops one."""

import time
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import psycopg
import tenacity
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from gitsync.model import secrets
from gitsync.model.errors import UsageError
from gitsync.store.backends import Backend

T = TypeVar("T")

SILENCE_SECONDS = 20.0  # Then a connection counts as broken.
FROZEN_SECONDS = 10.0  # Then a client that holds the write lock and sends nothing loses it.
LOCK_TIMEOUT_SECONDS = 2.0
_STATEMENT_SECONDS = 30.0

_CHANNEL = "gitsync"
_WRITE_LOCK = 0x67697473796E63  # "gitsync"
_NOTIFY = f"SELECT pg_notify('{_CHANNEL}', payload) FROM unnest(%s::text[]) AS payload"
_LOCK_ALL = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
_LOCK_SOME = f"""
SELECT CASE key WHEN {_WRITE_LOCK} THEN pg_advisory_xact_lock_shared(key)
  ELSE pg_advisory_xact_lock(key) END
FROM unnest(%s::bigint[]) AS key
"""
_CONNECTING = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}

# No timeout of the server's ends a session whose client froze within a pipeline of statements.
# One that is reading a large result is given as long as its statement has.
_END_FROZEN_HOLDER = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND datname = current_database()
  AND (classid::bigint << 32 | objid::bigint) = {_WRITE_LOCK} AND wait_event_type = 'Client'
  AND extract(epoch FROM clock_timestamp() - state_change)
    > CASE wait_event WHEN 'ClientRead' THEN %s ELSE {_STATEMENT_SECONDS} END
"""


class Postgres(Backend):
    is_shared = True
    remedy = "Check that PostgreSQL is up, and `database`."

    def __init__(self, address: str) -> None:
        url = _parse(address)
        self.name = f"the database {url.database} at {url.host or 'its socket'}"
        self._address = url.render_as_string(hide_password=False)
        self.engine = create_engine(url.set(drivername="postgresql+psycopg"), pool_size=3)
        event.listen(self.engine, "do_connect", _connect)

    @contextmanager
    def transaction(
        self, *, writes: bool, locks: Collection[str] | None = None, timeout: float | None = None
    ) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            driver = connection.connection.driver_connection
            assert isinstance(driver, _Connection)
            driver.silence_seconds = timeout or SILENCE_SECONDS
            notifications = connection.info[_CHANNEL] = dict[tuple[str, ...], None]()
            if writes:
                _take_locks(connection, locks)
            else:  # So that a connection that is lost part-way leaves no row locked.
                connection.execution_options(isolation_level="AUTOCOMMIT")
            yield connection
            connection.commit()
            # Afterwards, as PostgreSQL commits transactions that notify one at a time. The write
            # stands if this fails, and the replicas find it at their next look.
            with suppress(DBAPIError) if writes else nullcontext():
                for payloads in notifications:
                    connection.execution_options(isolation_level="AUTOCOMMIT")
                    connection.exec_driver_sql(_NOTIFY, (list(payloads),))
                    connection.commit()

    def notify(self, connection: Connection, payloads: Sequence[str] = ("",)) -> None:
        connection.info[_CHANNEL][tuple(payloads)] = None

    async def listen(self, hear: Callable[[str], None]) -> None:
        try:
            connection = await _AsyncConnection.connect(self._address, autocommit=True)
            async with connection:
                while True:
                    await connection.execute(f"LISTEN {_CHANNEL}")  # Repeated, as a ping.
                    async for heard in connection.notifies(timeout=SILENCE_SECONDS / 2):
                        hear(heard.payload)
        except psycopg.Error as error:
            raise self.failure(error) from None


def _connect(_dialect: object, _record: object, args: Any, options: Any) -> "_Connection":
    connection = _Connection.connect(*args, **options)
    connection.execute(
        f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';"
        f"SET statement_timeout = '{_STATEMENT_SECONDS}s';"
        f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'"
    )
    connection.commit()
    return connection


def _is_lock_timeout(error: BaseException) -> bool:
    return isinstance(error, DBAPIError) and isinstance(error.orig, psycopg.errors.LockNotAvailable)


def _take_locks(connection: Connection, names: Collection[str] | None) -> None:
    """Takes the write lock for itself, or shares it and takes the named ones, in one order."""

    def end_frozen_holder(_state: object) -> None:
        connection.rollback()
        connection.exec_driver_sql(_END_FROZEN_HOLDER, (FROZEN_SECONDS,))

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_lock_timeout),
        before_sleep=end_frozen_holder,
        stop=tenacity.stop_after_delay(_STATEMENT_SECONDS),
        reraise=True,
    )
    if names is None:
        retrying(connection.exec_driver_sql, _LOCK_ALL)
    else:  # Above the write lock, and so far from the ids by which OpenTofu locks its states.
        keys = sorted({_WRITE_LOCK + 1 + zlib.crc32(name.encode()) for name in names})
        retrying(connection.exec_driver_sql, _LOCK_SOME, ([_WRITE_LOCK, *keys],))


class _Connection(psycopg.Connection[Any]):
    silence_seconds = SILENCE_SECONDS

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(_until_silent(self, gen, self.silence_seconds), *args, **kwargs)


class _AsyncConnection(psycopg.AsyncConnection[Any]):
    async def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return await super().wait(_until_silent(self, gen, SILENCE_SECONDS), *args, **kwargs)


def _until_silent(
    connection: psycopg.BaseConnection[Any], exchange: Generator[Any, Any, T], seconds: float
) -> Generator[Any, Any, T]:
    """Runs an exchange with the server, and closes the connection if its socket stays idle.

    libpq has no such timeout, and TCP's are met by a proxy that acknowledges and forwards nothing.
    psycopg resumes the generator with what the socket is ready for, or with 0 at intervals.
    """
    heard_at = time.monotonic()
    try:
        wanted = next(exchange)
        while True:
            if ready := (yield wanted):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > seconds:
                connection.pgconn.finish()
                raise psycopg.OperationalError(f"no answer within {seconds:g} s")
            wanted = exchange.send(ready)
    except StopIteration as done:
        result: T = done.value
        return result


def _parse(address: str) -> URL:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        remedy = (
            "Write it like postgresql://USER@HOST/NAME, with a password after USER and a colon."
        )
        raise UsageError("`database` is not a PostgreSQL URL", remedy=remedy)
    for password in filter(None, (url.password, url.query.get("password"))):
        secrets.remember(str(password))
    return url.set(drivername="postgresql", query={**_CONNECTING, **url.query})
