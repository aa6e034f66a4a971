"""What is recorded about one resource, so that any write can be cut short."""

from typing import Self

from pydantic import BaseModel

from gitsync.model.provider import Memo, Record
from gitsync.model.resource import Document


class Known(BaseModel, frozen=True):
    """An object that is ours."""

    id: str
    spec: Document
    used_at: float = 0  # When the deletion of a replaced one was last refused, as it was in use.
    awaits_mark: bool = False  # It was made, and its mark has not been seen on it yet.


class Attempt(BaseModel, frozen=True):
    """A create whose outcome was never recorded."""

    token: str
    spec: Document
    first_sent_at: float = 0


class AdapterMemo(BaseModel, frozen=True):
    current: Known | None = None
    attempt: Attempt | None = None
    created_at: float = 0  # When a create was last sent. Reads may miss its object for a while.
    retired: list[Known] = []  # Replaced, and still to be deleted.
    hidden: list[str] = []  # The fields that were secret when it was applied.
    seen_with: str = ""  # The adapter's `credential_digest` when the object was last seen.

    @classmethod
    def of(cls, record: Record | None) -> Self:
        return cls.model_validate(record.memo if record else {})

    def but(self, **changed: object) -> Self:
        return self.model_copy(update=changed)

    @property
    def memo(self) -> Memo:
        return self.model_dump()

    @property
    def last_spec(self) -> Document | None:
        latest = self.current or self.attempt
        return latest.spec if latest else None
