"""The state in its store: read, changed by compare-and-swap, and kept small. Every call here blocks."""

import hashlib
import time
from collections.abc import Callable

from pydantic import TypeAdapter, ValidationError

from adaptive.artifacts.fingerprint import Kind
from adaptive.rollout import commands
from adaptive.rollout.revision import Revision
from adaptive.rollout.state import Artifact, Author, Event, State
from adaptive.rollout.store import Conflict, Store, StoreError

RECENT_EVENTS = 100  # Twice as many, and the older half moves to a blob.
ATTEMPTS = 20
EVENTS = TypeAdapter(list[Event])


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Ledger:
    def __init__(self, store: Store, seed: Revision) -> None:
        self.store, self._seed = store, seed
        self._version: str | None = None
        self.state: State | None = None  # As last read or written.

    def refresh(self) -> State:
        return self.change(lambda state: state)

    def _read(self) -> State:
        stored = self.store.read()
        if stored is None:
            self._version = None
            seeded = State(stable=self._seed)
            seeded.record(
                Author("config", time.time(), "the store was empty"), f"seeded: {seeded.describe(self._seed)}"
            )
            return seeded
        if stored[0] != self._version or self.state is None:
            try:
                self.state, self._version = State.model_validate_json(stored[1]), stored[0]
            except ValidationError as invalid:
                place = ".".join(map(str, invalid.errors()[0]["loc"]))
                raise StoreError(
                    f"The stored state is damaged or from a later release (at {place}); it is untouched."
                ) from None
        return self.state

    def change(self, following: Callable[[State], State]) -> State:
        """`following` must leave its argument alone. If another writer gets in first, it is applied to their state."""
        for _ in range(ATTEMPTS):
            before = self._read()
            after = following(before)
            if self._version is not None and after == before:
                return before
            if len(after.history) > 2 * RECENT_EVENTS:
                older = [*after.older_history, self._put(EVENTS.dump_json(after.history[:RECENT_EVENTS]))]
                after = after.model_copy(update={"history": after.history[RECENT_EVENTS:], "older_history": older})
            try:
                self._version = self.store.write(after.model_dump_json().encode(), self._version)
            except Conflict:
                continue
            self.state = after
            return after
        raise StoreError("The store keeps changing under this command. Try again.")

    def edit(self, command: Callable[[State], None]) -> State:
        def edited(state: State) -> State:
            command(state := state.model_copy(deep=True))
            return state

        return self.change(edited)

    def _put(self, content: bytes) -> str:
        self.store.put_blob(digest := digest_of(content), content)
        return digest

    def add_artifact(self, author: Author, artifact: Artifact, content: bytes) -> None:
        def add(state: State) -> None:
            commands.add_artifact(state, author, artifact)
            self._put(content)  # After the checks and before the index: nothing ever names a missing blob.

        self.edit(add)

    def remove_artifact(self, author: Author, kind: Kind, name: str) -> None:
        artifact = self.refresh().find(kind, name)
        state = self.edit(lambda state: commands.remove_artifact(state, author, kind, name))
        if artifact and all(other.digest != artifact.digest for other in state.artifacts):
            self.store.delete_blob(artifact.digest)

    def history(self, limit: int) -> list[Event]:
        state = self.refresh()
        events = list(state.history)
        for digest in reversed(state.older_history):
            if len(events) >= limit:
                break
            events[:0] = EVENTS.validate_json(self.store.get_blob(digest))
        return events[-limit:]
