"""Places in a bucket, where an output is put in place by copies, its root metadata last.

While that goes on, the prefix holds a marker and no root metadata, and the old output has a copy
beside it. If the writer dies then, readers take that copy, and the next writer brings it back.
"""

import asyncio
import re
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, Self

from obstore.store import S3Store
from zarr.abc.store import Store
from zarr.core.sync import sync

from streamproj.errors import InputError
from streamproj.storage.local import scratch_folder
from streamproj.storage.place import METADATA_FILES, StorageError, staging_name
from streamproj.storage.s3.lease import Lease, held
from streamproj.storage.s3.store import BucketStore

_MARKER = ".streamproj-unfinished"
_KEY_ATTRIBUTE = "streamproj-key"
_AT_ONCE = 32


@dataclass(frozen=True)
class S3Place:
    bucket: str
    prefix: str

    @classmethod
    def parse(cls, address: str) -> Self:
        """Take what follows `s3://`. A refusal does not repeat it, as it may hold credentials."""
        bucket, _, prefix = address.rstrip("/").partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or "?" in prefix:
            raise InputError(
                "An S3 location is s3://bucket/prefix, with no credentials, port or options. "
                "Give those in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        if prefix and ({"", ".", ".."} & set(prefix.split("/")) or not prefix.isprintable()):
            raise InputError("No part of an S3 prefix may be empty, '.', '..' or unprintable.")
        return cls(bucket, prefix)

    def __str__(self) -> str:
        return str(self._store)

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.bucket, self.prefix)  # Relative, so within no local path.

    @property
    def local(self) -> Path:
        return Path.cwd() / self.path.name

    def scratch(self) -> AbstractContextManager[Path]:
        return scratch_folder(Path(tempfile.gettempdir(), self.path.name))

    def store(self, *, read_only: bool = False) -> Store:
        return self._store.with_read_only(read_only)

    def settled(self, *, read_only: bool) -> Self:
        if not self._is_interrupted():
            return self
        if read_only:
            return self._old
        with nullcontext() if str(self) in held else self.lock():
            self._restore()
        return self

    def exists(self) -> bool:
        return self.is_taken()

    def is_taken(self) -> bool:
        root = BucketStore(self.bucket, "")  # Keys relative to the prefix would hide its marker.
        return sync(self._store.ask(partial(root.holds_any, self.prefix))) or self.is_file()

    def is_file(self) -> bool:
        return self._attributes() is not None

    def is_zarr(self) -> bool:
        return any(map(self._has, METADATA_FILES))

    def obstacle(self) -> str | None:
        return None if self.prefix else f"it is a whole bucket. Name a prefix, as in {self}/name"

    def lock(self) -> AbstractContextManager[None]:
        return Lease(self._store.bucket, self._lease.prefix, str(self)).holding()

    @contextmanager
    def staged_store(self, check: Callable[[], None], key: str | None) -> Iterator[Store]:
        if self._lease.is_file():
            with self.lock():  # Refuse now rather than after the work.
                pass
        area = self._area(uuid.uuid4().hex if key is None else key)
        if not area.is_zarr():
            area._clear()  # Its removal may have been cut short.
        is_spent = key is None
        try:
            yield area.store()
            with self.lock():
                check()
                self._replace_with(area)
            is_spent = True
        finally:
            if is_spent:
                with suppress(StorageError):
                    area._clear()

    @contextmanager
    def staged_path(self, check: Callable[[], None], key: str | None) -> Iterator[Path]:
        with self.scratch() as folder:
            yield (path := folder / self.path.name)
            check()
            # An object appears whole or not at all. S3 takes at most 10,000 parts.
            part_bytes = max(path.stat().st_size // 9_000, 5 << 20)
            upload = partial(self._client.put_async, self.prefix, path, chunk_size=part_bytes)
            attributes = None if key is None else {_KEY_ATTRIBUTE: key}
            sync(self._store.change(partial(upload, attributes=attributes)))

    def was_put_under(self, key: str) -> bool:
        return (self._attributes() or {}).get(_KEY_ATTRIBUTE) == key

    def discard_staged(self, key: str) -> None:
        self._area(key)._clear()

    def remove(self) -> None:
        if not (self.prefix and self.is_zarr()):
            raise InputError(f"{self} is a whole bucket or no Zarr store, so it was not removed.")
        self._clear()

    def _replace_with(self, new: Self) -> None:
        self._restore()
        self._old._clear()
        if self.is_zarr():
            self._old._copy_from(self)
        try:
            self._fill_from(new)
        except StorageError:
            with suppress(StorageError):
                self._restore()
            raise

    def _restore(self) -> None:
        if self._is_interrupted():
            self._fill_from(self._old)

    def _fill_from(self, source: Self) -> None:
        self._each(lambda key: self._client.put_async(self._key(key), b""), [_MARKER])
        self._clear(but=_MARKER)
        self._copy_from(source)
        with suppress(StorageError):  # The output is whole, and what is left does no harm.
            sync(self._store.delete(_MARKER))
            self._old._clear()

    def _copy_from(self, source: Self) -> None:
        def copy(key: str) -> Awaitable[None]:
            return self._client.copy_async(source._key(key), self._key(key))

        root, rest = source._keys(but=_MARKER, with_empty=False)
        self._each(copy, rest)
        self._each(copy, root)

    def _clear(self, but: str | None = None) -> None:
        for keys in self._keys(but=but):
            self._each(lambda key: self._client.delete_async(self._key(key)), keys)

    def _keys(self, but: str | None, with_empty: bool = True) -> tuple[list[str], list[str]]:
        """List the root metadata, and the rest. Other tools mark folders by empty objects."""
        found = sync(self._store.ask(lambda: self._client.list(self.prefix).collect_async()))
        paths = {item["path"] for item in found if with_empty or item["size"]} - {self.prefix}
        keys = {path.removeprefix(self._key("")) for path in paths} - {but}
        return sorted(keys & {*METADATA_FILES}), sorted(keys - {*METADATA_FILES})

    def _each(self, write: Callable[[str], Awaitable[Any]], keys: Sequence[str]) -> None:
        async def batch(some: Sequence[str]) -> None:
            # All must have ended before an error is acted on.
            writes = (self._store.change(partial(write, key)) for key in some)
            for result in await asyncio.gather(*writes, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result

        for first in range(0, len(keys), _AT_ONCE):
            sync(batch(keys[first : first + _AT_ONCE]))

    def _attributes(self) -> Mapping[str, str] | None:
        """Return those of the object that has this very name, if there is one."""

        async def head() -> Mapping[str, str] | None:
            with suppress(FileNotFoundError):
                found = await self._client.get_async(self.prefix, options={"head": True})
                return {name.lower(): value for name, value in found.attributes.items()}
            return None

        return sync(self._store.ask(head)) if self.prefix else None

    def _is_interrupted(self) -> bool:
        return self._has(_MARKER) and not self.is_zarr()

    def _has(self, key: str) -> bool:
        return sync(self._store.exists(key))

    def _key(self, key: str) -> str:
        return f"{self.prefix}/{key}"

    def _sibling(self, name: str) -> Self:
        return replace(self, prefix=str(PurePosixPath(self.prefix).parent / name))

    def _area(self, key: str) -> Self:
        return self._sibling(staging_name(self.path.name, key))

    @property
    def _old(self) -> Self:
        return self._sibling(f".{self.path.name}.streamproj-old")

    @property
    def _lease(self) -> Self:
        return self._sibling(f".{self.path.name}.lock")

    @cached_property
    def _store(self) -> BucketStore:
        return BucketStore(self.bucket, self.prefix)

    @property
    def _client(self) -> S3Store:
        """Takes keys from the bucket's root."""
        return self._store.bucket.client()
