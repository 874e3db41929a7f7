"""Zarr arrays that are sliced in one process and read in another, with damage named."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.core.sync import sync

from streamproj.errors import InputError


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A range of an array's rows. Slicing is free; `np.asarray` reads."""

    array: zarr.Array
    name: str
    rows: range
    complete: bool  # Every chunk was written, so an absent one is lost rather than empty.
    decoded: Any = None  # An xarray variable that applies the array's CF encoding.

    @classmethod
    def whole(cls, array: zarr.Array, name: str, *, complete: bool = False) -> Self:
        return cls(array, name, range(array.shape[0]), complete)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.array.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return (self.array if self.decoded is None else self.decoded).dtype

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, rows=self.rows[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        self._check_present()
        source = self.array if self.decoded is None else self.decoded
        try:
            return np.asarray(source[self.rows.start : self.rows.stop], dtype=dtype)
        except MemoryError:
            raise
        except Exception:  # Each codec has errors of its own.
            self._name_corrupt_chunk()
            raise

    def _chunks(self) -> dict[str, tuple[slice, ...]]:
        """Map the key of each stored object under these rows to its part of the array."""
        sizes = self.array.shards or self.array.chunks
        spans = (self.rows, *map(range, self.array.shape[1:]))
        grid = [
            range(s.start // size, -(-s.stop // size) if s else 0)
            for s, size in zip(spans, sizes, strict=True)
        ]
        return {
            self.array.metadata.encode_chunk_key(at): tuple(
                slice(i * size, (i + 1) * size) for i, size in zip(at, sizes, strict=True)
            )
            for at in product(*grid)
        }

    def _exists(self, key: str) -> bool:
        return sync((self.array.store_path / key).exists())

    def _check_present(self) -> None:
        # Zarr reads whatever is absent as fill values, even a whole store.
        absent = [key for key in self._chunks() if not self._exists(key)] if self.complete else []
        metadata = "zarr.json" if self.array.metadata.zarr_format == 3 else ".zarray"
        if (absent or not self.complete) and not self._exists(metadata):
            raise InputError(
                f"{self.name} cannot be found from this process. It was removed, or the workers "
                "do not share this path."
            )
        if absent:
            raise InputError(
                f"The chunk {self.name}/{absent[0]} is missing. Restore it from a backup."
            )

    def _name_corrupt_chunk(self) -> None:
        for key, part in self._chunks().items():
            try:
                self.array[part]
            except Exception as error:
                raise InputError(f"The chunk {self.name}/{key} is corrupt: {error}") from None


def create_array(
    group: zarr.Group, name: str, like: np.ndarray, chunk_rows: int, **options: Any
) -> zarr.Array:
    """Create an array with the shape and type of `like`, in which loss and damage will show."""
    return group.create_array(
        name,
        shape=like.shape,
        dtype=like.dtype,
        chunks=tuple(max(size, 1) for size in (chunk_rows, *like.shape[1:])),
        fill_value=np.nan if like.dtype.kind == "f" else None,
        compressors=ZstdCodec(level=1, checksum=True),
        config={"write_empty_chunks": True},
        **options,
    )
