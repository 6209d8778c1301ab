"""What a long job has finished, and how far along it is.

Every job is a deterministic function of the model's answers. Keeping those answers is therefore all
that resuming needs: the same call replays them, and goes on from the first one that is missing.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from concept_select.errors import InputError
lazy from concept_select import terminal


def is_main_process() -> bool:
    """Under `torchrun` or `accelerate launch`, only this process writes and prints."""
    return os.environ.get("RANK", "0") == "0"


class Work:
    """Pass one as `work=`. `journal` is a file that keeps finished parts; `progress` shows bars on standard error."""

    def __init__(self, journal: str | Path | None = None, *, progress: bool = False) -> None:
        self.journal = None if journal is None else Path(journal)
        self.progress = progress and is_main_process()
        self.tokens = 0  # run through a model so far, or replayed
        self._bar: terminal.Bar | None = None

    def say(self, message: str) -> None:
        if self.progress:
            terminal.note(message)

    @contextmanager
    def stage(self, title: str, total: float | None = None) -> Iterator[None]:
        """One bar, in tokens. Without a total it takes that of the first call inside it."""
        if not self.progress or self._bar is not None:
            yield
            return
        with terminal.Bar(title, total) as self._bar:
            try:
                yield
            finally:
                self._bar = None

    def expect(self, total: float) -> None:
        if self._bar is not None:
            self._bar.expect(total)

    def advance(self, tokens: int, note: str = "") -> None:
        self.tokens += tokens
        if self._bar is not None:
            self._bar.advance(tokens, note)

    def recall(self, key: str) -> bytes | None:
        if self.journal is None or not is_main_process():
            return None
        with self._database() as database:
            found = database.execute("SELECT value, checksum FROM finished WHERE key = ?", (key,)).fetchone()
        return bytes(found[0]) if found and found[1] == hashlib.sha256(found[0]).digest() else None

    def keep(self, key: str, value: bytes) -> None:
        if self.journal is not None and is_main_process():
            with self._database() as database:
                database.execute("REPLACE INTO finished VALUES (?, ?, ?)", (key, value, hashlib.sha256(value).digest()))

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        assert self.journal is not None
        self.journal.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.journal, timeout=60)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS finished (key TEXT PRIMARY KEY, value BLOB, checksum BLOB)"
                )
                yield database
        except sqlite3.OperationalError as error:
            raise InputError(
                f"Cannot write {self.journal}: {error}. "
                "Free some space or fix its permissions, then run the same command to continue."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.journal} is damaged ({error}). Delete it: it only saves repeating work."
            ) from error
