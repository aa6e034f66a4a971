"""A gitsync provider that keeps the rows of an SQLite table equal to git."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Sequence
from typing import Any

from gitsync.provider import (
    Adapter,
    ConfigPath,
    Document,
    Edit,
    GitsyncError,
    Live,
    Ref,
    Settings,
    Shape,
    Subject,
    TemporaryError,
)

# The database is expected to have this table.
TABLE = "CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, text TEXT)"


class NotesSettings(Settings):
    database: ConfigPath


class Notes(Adapter):
    group = "notes.example.com"
    Settings = NotesSettings

    async def locate(self) -> str:
        return str(self.settings.database.resolve())

    def describe(self, ref: Ref, spec: Document) -> Shape:
        if (
            ref.kind != "Note"
            or spec.keys() - {"text"}
            or not isinstance(spec.get("text", ""), str)
        ):
            raise GitsyncError("not a note", remedy="Write kind: Note, with only spec.text.")
        return Shape(key=ref.name, holds_data=False)  # All of a note is in git.

    async def read(self, subject: Subject) -> Live | None:
        row = await self._sql("SELECT id, text FROM notes WHERE name = ?", subject.ref.name)
        return Live(id=str(row[0]), fields={"text": row[1]}) if row else None

    async def create(self, subject: Subject) -> str:
        insert = "INSERT INTO notes (name, text) VALUES (?, ?) RETURNING id"
        row = await self._sql(insert, subject.ref.name, subject.spec.get("text"))
        return str(row[0])

    async def update(self, subject: Subject, live: Live, edits: Sequence[Edit]) -> None:
        for edit in edits:
            await self._sql("UPDATE notes SET text = ? WHERE id = ?", edit.after, live.id)

    async def delete(self, subject: Subject, live: Live) -> None:
        await self._sql("DELETE FROM notes WHERE id = ?", live.id)

    async def _sql(self, statement: str, *values: object) -> Any:
        def first_row() -> Any:
            address = f"{self.settings.database.as_uri()}?mode=rw"
            with contextlib.closing(sqlite3.connect(address, uri=True)) as database, database:
                return next(iter(database.execute(statement, values).fetchall()), None)

        try:
            return await asyncio.to_thread(first_row)  # Other stacks share the event loop.
        except sqlite3.Error as error:
            raise TemporaryError(str(error), where=self.settings.database) from None


NotesProvider = Notes.provider()
