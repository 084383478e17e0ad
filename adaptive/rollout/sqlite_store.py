"""The default store: one SQLite file."""

import contextlib
import sqlite3
import time
from pathlib import Path
from typing import Any

from adaptive.rollout.store import Conflict, StoreError

SCHEMA = """
CREATE TABLE IF NOT EXISTS document (
    id INTEGER PRIMARY KEY CHECK (id = 1), version INTEGER NOT NULL, content BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS blobs (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL);
"""
BUSY_SECONDS = 1.5


class SqliteStore:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "state.sqlite3"

    def _run(self, statement: str, *parameters: Any) -> tuple[Any, int]:
        """The first row and the number changed. Each call connects afresh, so any thread may make one."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with contextlib.closing(sqlite3.connect(self._path, timeout=BUSY_SECONDS)) as database, database:
                database.executescript(SCHEMA)
                cursor = database.execute(statement, parameters)
                return cursor.fetchone(), cursor.rowcount
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store at {self._path} failed: {error}.") from None

    def read(self) -> tuple[str, bytes] | None:
        row, _ = self._run("SELECT version, content FROM document")
        return row and (str(row[0]), row[1])

    def write(self, content: bytes, version: str | None) -> str:
        following = int(version or 0) + 1
        if version is None:
            _, changed = self._run("INSERT OR IGNORE INTO document VALUES (1, ?, ?)", following, content)
        else:
            statement = "UPDATE document SET version = ?, content = ? WHERE version = ?"
            _, changed = self._run(statement, following, content, int(version))
        if not changed:
            raise Conflict
        return str(following)

    def put_blob(self, digest: str, content: bytes) -> None:
        self._run("INSERT OR IGNORE INTO blobs VALUES (?, ?)", digest, content)

    def get_blob(self, digest: str) -> bytes:
        row, _ = self._run("SELECT content FROM blobs WHERE digest = ?", digest)
        if row is None:
            raise StoreError(f"The store has no blob {digest[:12]}.")
        return bytes(row[0])

    def delete_blob(self, digest: str) -> None:
        self._run("DELETE FROM blobs WHERE digest = ?", digest)

    def acquire(self, lease: str, holder: str, seconds: int) -> bool:
        statement = """INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (name)
            DO UPDATE SET holder = excluded.holder, expires = excluded.expires
            WHERE holder = excluded.holder OR expires < ?"""
        return bool(self._run(statement, lease, holder, time.time() + seconds, time.time())[1])

    def holder(self, lease: str) -> str | None:
        row, _ = self._run("SELECT holder FROM leases WHERE name = ? AND expires >= ?", lease, time.time())
        return row and row[0]
