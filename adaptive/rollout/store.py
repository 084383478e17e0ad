"""Where state outlives Ray: one document behind compare-and-swap, immutable blobs, and leases."""

from typing import Protocol

from adaptive.errors import Refusal


class StoreError(Refusal):
    """The store is full, damaged or out of reach."""


class Conflict(Exception):
    """Someone else wrote first."""


class Store(Protocol):
    def read(self) -> tuple[str, bytes] | None:
        """The document's version and content, if there is one."""

    def write(self, content: bytes, version: str | None) -> str:
        """Replaces that version, or creates the document. Returns the new version, or raises `Conflict`."""

    def put_blob(self, digest: str, content: bytes) -> None: ...

    def get_blob(self, digest: str) -> bytes: ...

    def delete_blob(self, digest: str) -> None: ...

    def acquire(self, lease: str, holder: str, seconds: int) -> bool:
        """Takes or renews the lease, unless another holds it."""

    def holder(self, lease: str) -> str | None: ...
