"""The newest runs of each stack, and every record of a person steering it."""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from gitsync.model.status import Run
from gitsync.store.database import Database, Tables, reading, transaction
from gitsync.store.tables import runs

_ADD = runs.insert().returning(runs.c.id)
_OF_STACK = select(runs).where(runs.c.stack == bindparam("of")).order_by(runs.c.id.desc())
# Each new run pushes one past the limit. A few more are looked at, in case it was lowered.
_PAST_THE_LIMIT = _OF_STACK.offset(bindparam("keep")).limit(10)
_DROP = runs.delete().where(runs.c.id == bindparam("number"))


class History(Tables):
    def __init__(self, database: Database, keep: int) -> None:
        super().__init__(database)
        self._keep = keep
        self.on_run: list[Callable[[Run], None]] = []  # Told of those that this process adds.

    async def add(self, run: Run) -> None:
        stored = run.model_copy(update={"id": await self._insert(run)})
        for tell in self.on_run:
            tell(stored)

    @transaction
    def _insert(self, connection: Connection, run: Run) -> int:
        row = {"stack": run.stack, "run": self.database.pack(run)}
        number: int = connection.execute(_ADD, row).scalar_one()
        for old in connection.execute(_PAST_THE_LIMIT, {"of": run.stack, "keep": self._keep}).all():
            if self._run(old).actor is None:
                connection.execute(_DROP, {"number": old.id})
        return number

    @reading
    def stacks(self, connection: Connection) -> list[str]:
        return list(connection.scalars(select(runs.c.stack).distinct()))

    @reading
    def newest(
        self, connection: Connection, stacks: Collection[str], limit: int, before: int | None = None
    ) -> list[Run]:
        query = select(runs).where(runs.c.stack.in_(stacks)).order_by(runs.c.id.desc()).limit(limit)
        if before is not None:
            query = query.where(runs.c.id < before)
        return [self._run(row) for row in connection.execute(query)]

    @reading
    def get(self, connection: Connection, number: int) -> Run | None:
        row = connection.execute(select(runs).where(runs.c.id == number)).first()
        return self._run(row) if row else None

    @reading
    def latest(self, connection: Connection, stacks: Collection[str]) -> dict[str, int]:
        """The id of each one's newest run."""
        query = select(runs.c.stack, func.max(runs.c.id)).where(runs.c.stack.in_(stacks))
        return {row[0]: row[1] for row in connection.execute(query.group_by(runs.c.stack))}

    def _run(self, row: Row[Any]) -> Run:
        return self.database.unpack(Run, row.run).model_copy(update={"id": row.id})
