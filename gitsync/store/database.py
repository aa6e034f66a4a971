"""Opens the database, brings it up to date, and runs transactions off the event loop."""

import json
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from secrets import token_hex
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Column, Connection, MetaData, String, Table, func, inspect, select
from sqlalchemy.exc import DBAPIError

from gitsync.model.errors import GitsyncError
from gitsync.store.backends import Backend, Sqlite
from gitsync.store.group_commit import GroupCommit, RowConflict
from gitsync.store.tables import RESTORED, facts, metadata, replicas, topics
from gitsync.store.vault import Vault
from gitsync.system.state_folder import StateFolder

_MIGRATIONS = Path(__file__).with_name("migrations")
_AFTER_LOSS = "or move the database away and run `gitsync sync --take-over`."
_ROW_CONFLICTS = ("40P01", "55P03")  # PostgreSQL's codes for a deadlock and a lock timeout.

# The lock of events, topics, forwarded commands, sessions and forge records. With one writer at a
# time, ids are committed in order.
RECORDS = "records"

_FORMAT = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Database:
    def __init__(
        self,
        folder: StateFolder,
        address: str | None = None,
        key: str | None = None,
        *,
        is_agent: bool = False,
    ) -> None:
        """Without an address it is the folder's own SQLite; likewise the key.

        A migration stops the replicas of an older version. So while they run, only an agent may
        migrate, since it takes over their stacks.
        """
        self._is_agent = is_agent
        self._commits = GroupCommit(self.connected)
        with folder.setting_up():
            is_keyless = not (key or folder.key_file.exists())
            if is_keyless and not address and folder.database.exists():
                raise GitsyncError(
                    "the key of this database is missing",
                    where=folder.key_file,
                    remedy=f"Restore it, {_AFTER_LOSS}",
                )
            self.vault = Vault(key or folder.secret(folder.key_file))
            self._backend = _postgres(address) if address else Sqlite(folder.database)
            self.is_shared = self._backend.is_shared
            # So that a wait for another replica's records delays no stack's write.
            self._record_commits = GroupCommit(self.connected) if self.is_shared else self._commits
            self.notify, self.listen = self._backend.notify, self._backend.listen
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    async def run(
        self, work: Callable[[Connection], Result], *, writes: bool = True, lock: str | None = None
    ) -> Result:
        """Work that writes waits for all other writers, or only for those with the same `lock`."""
        commits = self._record_commits if lock == RECORDS else self._commits
        result: Result = await commits.submit(work, writes=writes, lock=lock)
        return result

    @contextmanager
    def connected(
        self,
        *,
        writes: bool = True,
        locks: Collection[str] | None = None,
        timeout: float | None = None,
    ) -> Iterator[Connection]:
        """One transaction. Blocks."""
        has_begun = False  # Until then it waits for the write lock, which has its own retries.
        try:
            with self._backend.transaction(
                writes=writes, locks=locks, timeout=timeout
            ) as connection:
                has_begun = True
                yield connection
        except DBAPIError as error:
            failure = self._backend.failure(error.orig)
            if has_begun and getattr(error.orig, "sqlstate", None) in _ROW_CONFLICTS:
                raise RowConflict(failure.cause, where=self._backend.name) from None
            raise failure from None

    def publish(self, connection: Connection, topic: str, value: str) -> None:
        if self.is_shared:
            connection.execute(topics.delete().where(topics.c.name == topic))
            connection.execute(topics.insert(), {"name": topic, "value": value})
            self.notify(connection)

    def pack(self, value: object) -> bytes:
        # Python's JSON reads back documents as deep as the limit allows; pydantic's does not.
        plain = _adapter(type(value)).dump_python(value, mode="json")
        return self.vault.seal(json.dumps(plain, separators=(",", ":")).encode())

    def unpack(self, kind: type[Result], sealed: bytes) -> Result:
        value: Result = _adapter(kind).validate_python(json.loads(self.vault.unseal(sealed)))
        return value

    def close(self) -> None:
        for commits in {self._commits, self._record_commits}:
            commits.thread.shutdown(wait=not self.is_shared, cancel_futures=self.is_shared)
        self._backend.engine.dispose()

    def _prepare(self) -> None:
        try:
            with self._backend.transaction(writes=True) as connection:
                self._migrate(connection)
                self.store_id = self._identify(connection)
        except DBAPIError as error:
            if self.is_shared:
                raise self._backend.failure(error.orig) from None
            raise GitsyncError(
                f"cannot open the database: {error.orig}",
                where=self._backend.name,
                remedy=f"Restore it from a backup, {_AFTER_LOSS}",
            ) from None

    def _migrate(self, connection: Connection) -> None:
        versions = sorted(file.name[:4] for file in _MIGRATIONS.glob("versions/[0-9]*.py"))
        # Alembic costs a fifth of a second and 9 MiB, so only an older database imports it.
        if not inspect(connection).has_table(_FORMAT.name):
            for schema in (metadata, _FORMAT.metadata):
                schema.create_all(connection, checkfirst=False)
            connection.execute(_FORMAT.insert(), {"version_num": versions[-1]})
        current = connection.scalar(select(_FORMAT))
        if current == versions[-1]:
            return
        if current and current not in versions:
            raise GitsyncError(
                f"a newer gitsync wrote this database (format {current})",
                where=self._backend.name,
                remedy="Upgrade gitsync.",
            )
        if not self._is_agent and _has_running_replicas(connection):
            raise GitsyncError(
                f"agents of an older gitsync are using this database (format {current})",
                where=self._backend.name,
                remedy="Upgrade them first. Until then, ask one of them with --server.",
            )
        _upgrade(connection)

    def _identify(self, connection: Connection) -> str:
        known = {row.name: str(row.value) for row in connection.execute(select(facts))}
        key_check = self.vault.digest(b"key check")
        if not known:
            known = {"store_id": token_hex(8), "key_check": key_check}
            connection.execute(facts.insert(), [{"name": n, "value": v} for n, v in known.items()])
        if known["key_check"] != key_check and self.is_shared:
            remedy = "Give every replica the same `key` in gitsync.yaml."
            raise GitsyncError("another key encrypts it", where=self._backend.name, remedy=remedy)
        if known["key_check"] != key_check:
            raise GitsyncError(
                "the file `key` beside it is not this database's key",
                where=self._backend.name,
                remedy=f"Restore the right one, {_AFTER_LOSS}",
            )
        self.was_restored = RESTORED in known
        return known["store_id"]


def _postgres(address: str) -> Backend:
    try:
        from gitsync.store.postgres import Postgres
    except ImportError:
        remedy = "Install gitsync with its extra: pip install '.[postgres]' in its checkout."
        raise GitsyncError("`database` needs the PostgreSQL driver", remedy=remedy) from None
    return Postgres(address)


def _has_running_replicas(connection: Connection) -> bool:
    if connection.dialect.name != "postgresql" or not inspect(connection).has_table(replicas.name):
        return False
    is_running = replicas.c.serves & (replicas.c.expires > func.clock_timestamp())
    return connection.scalar(select(replicas.c.id).where(is_running).limit(1)) is not None


def _upgrade(connection: Connection) -> None:
    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    upgrade(config, "head")


class Tables:
    """A group of queries. Each is written as a blocking method and marked `@transaction`."""

    def __init__(self, database: Database) -> None:
        self.database = database


Group = TypeVar("Group", bound=Tables)


Method = Callable[Concatenate[Group, Connection, Arguments], Result]
Call = Callable[Concatenate[Group, Arguments], Coroutine[Any, Any, Result]]


def transaction(method: Method[Group, Arguments, Result]) -> Call[Group, Arguments, Result]:
    """Marks a write that runs alone."""
    return _off_the_loop(method, writes=True)


def stack_transaction(method: Method[Group, Arguments, Result]) -> Call[Group, Arguments, Result]:
    """Marks a write to one stack's rows, which waits for no other stack's.

    Its first argument is the stack's name, or has that as `stack`.
    """

    def lock_of(subject: Any, *_: object) -> str:
        return f"stack {subject if isinstance(subject, str) else subject.stack}"

    return _off_the_loop(method, writes=True, lock_of=lock_of)


def record_transaction(method: Method[Group, Arguments, Result]) -> Call[Group, Arguments, Result]:
    """Marks a write under the lock `RECORDS`."""
    return _off_the_loop(method, writes=True, lock_of=lambda *_: RECORDS)


def reading(method: Method[Group, Arguments, Result]) -> Call[Group, Arguments, Result]:
    """Marks a read-only query, which waits for no writer and sees the latest commits."""
    return _off_the_loop(method, writes=False)


def _off_the_loop(
    method: Method[Group, Arguments, Result],
    *,
    writes: bool,
    lock_of: Callable[..., str | None] = lambda *_: None,
) -> Call[Group, Arguments, Result]:
    @wraps(method)
    async def call(self: Group, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return await self.database.run(
            lambda connection: method(self, connection, *args, **kwargs),
            writes=writes,
            lock=lock_of(*args),
        )

    return call
