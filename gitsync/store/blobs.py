"""Small files of the state folder that replicas must agree on, kept in the database instead."""

from pathlib import Path

from sqlalchemy import select

from gitsync.store.database import Database
from gitsync.store.tables import shelf


class DatabaseBlobStore:
    """Blocking."""

    def __init__(self, database: Database, root: Path) -> None:
        self._database = database
        self._root = root

    def read(self, path: Path) -> bytes | None:
        query = select(shelf.c.content).where(shelf.c.path == self._name(path))
        with self._database.connected(writes=False) as connection:
            content: bytes | None = connection.scalar(query)
            return content

    def write(self, path: Path, content: bytes, *, unless_there: bool = False) -> None:
        named = shelf.c.path == self._name(path)
        with self._database.connected() as connection:
            if not (unless_there and connection.scalar(select(shelf.c.path).where(named))):
                connection.execute(shelf.delete().where(named))
                connection.execute(shelf.insert(), {"path": self._name(path), "content": content})

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()
