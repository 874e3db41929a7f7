"""The one place that turns a path into a Zarr store, and that puts finished outputs in place."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Literal

import zarr
from zarr.errors import NodeNotFoundError

from streamproj.errors import InputError
from streamproj.storage.durable import DurableStore, sync_folder

Location = str | os.PathLike[str]
_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray")


def open_node(location: Location, mode: Literal["r", "r+"] = "r") -> zarr.Array | zarr.Group:
    """Open the group or array at `location`, without ever creating one."""
    path = _resolve(location)
    if not path.exists():
        raise InputError(f"{location} does not exist.")
    if not _is_zarr(path):
        raise InputError(
            f"{location} is not a Zarr store: it holds no zarr.json, .zgroup or .zarray."
        )
    store = DurableStore(path, read_only=mode == "r")
    with reading_metadata(location):
        try:
            return zarr.open_group(store, mode=mode, use_consolidated=False)
        except (NodeNotFoundError, zarr.errors.ContainsArrayError):
            return zarr.open_array(store, mode=mode)


@contextmanager
def reading_metadata(location: Location) -> Iterator[None]:
    """Report metadata that cannot be parsed as bad input."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The metadata of {location} cannot be read: {error}") from error


def is_taken(location: Location) -> bool:
    """Tell whether writing to `location` would replace anything."""
    path = _resolve(location)
    return path.exists() and not (path.is_dir() and not any(path.iterdir()))


def is_file(location: Location) -> bool:
    return _resolve(location).is_file()


def check_output(
    output: Location, *inputs: Location, overwrite: bool, is_file: bool = False
) -> None:
    """Refuse, before any work is done, an output that would fail or destroy something."""
    path = _resolve(output)
    for source in inputs:
        if path.is_relative_to(_resolve(source)) or _resolve(source).is_relative_to(path):
            raise InputError(
                f"The output {output} would overwrite the input {source} or a part of it. "
                "Choose another path."
            )
    if is_taken(output) and not (path.is_file() if is_file else _is_zarr(path)):
        kind = "a file" if is_file else "a Zarr store"
        raise InputError(f"{output} exists and is not {kind}. Choose another path.")
    if is_taken(output) and not overwrite:
        raise InputError(f"{output} already exists. Choose another path, or ask to --overwrite it.")
    folder = _existing_ancestor(path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{output} cannot be written: {folder} is not a writable folder.")


@contextmanager
def staged(output: Location, *, overwrite: bool) -> Iterator[zarr.Group]:
    """Yield a new group, which replaces `output` only if the block ends without an error."""
    with staged_path(output, overwrite=overwrite) as path:
        yield zarr.create_group(DurableStore(path))


@contextmanager
def staged_path(output: Location, *, overwrite: bool, is_file: bool = False) -> Iterator[Path]:
    """Yield a free path of the same name. What is written there becomes `output` at the end."""
    check = partial(check_output, output, overwrite=overwrite, is_file=is_file)
    check()
    path = _resolve(output)
    with (
        sole_writer(path) if _lock_file(path).exists() else nullcontext(),
        scratch_beside(path) as scratch,
    ):
        new, old = scratch / path.name, scratch / f"{path.name}.old"
        try:
            yield new
            check()  # It may have appeared meanwhile.
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                path.rename(old)
            new.rename(path)
            sync_folder(path.parent)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


@contextmanager
def scratch_beside(location: Location) -> Iterator[Path]:
    """Yield a hidden folder on the same disk. The system's own is often small, or in memory."""
    path = _resolve(location)
    prefix = f".{path.name}.partial-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=_existing_ancestor(path)) as folder:
        yield Path(folder)


@contextmanager
def sole_writer(location: Location) -> Iterator[None]:
    """Hold the store's lock, which the system frees if this process dies."""
    from filelock import FileLock, Timeout

    try:
        held = FileLock(_lock_file(_resolve(location))).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing to {location}. Stop it, or wait.") from None
    with held:
        yield


def beside(location: Location, suffix: str) -> Path:
    path = _resolve(location)
    return path.with_name(path.name + suffix)


def remove(location: Location) -> None:
    shutil.rmtree(path := _resolve(location))
    _lock_file(path).unlink(missing_ok=True)


def _lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _resolve(location: Location) -> Path:
    scheme, is_url, _ = os.fspath(location).partition("://")
    if is_url:  # The rest of a URL may hold credentials.
        raise InputError(f"{scheme}:// locations are not supported. Use a local or mounted path.")
    return Path(location).expanduser().resolve()


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA_FILES)


def _existing_ancestor(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())
