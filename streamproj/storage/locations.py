"""The one place that turns a path into a Zarr store, and that puts finished outputs in place."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import zarr
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore

from streamproj.errors import InputError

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
    store = LocalStore(path, read_only=mode == "r")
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


def check_output(output: Location, *inputs: Location, overwrite: bool) -> None:
    """Refuse, before any work is done, an output that would fail or destroy something."""
    path = _resolve(output)
    for source in inputs:
        if path.is_relative_to(_resolve(source)) or _resolve(source).is_relative_to(path):
            raise InputError(
                f"The output {output} would overwrite the input {source} or a part of it. "
                "Choose another path."
            )
    if is_taken(output) and not _is_zarr(path):
        raise InputError(f"{output} exists and is not a Zarr store. Choose another path.")
    if is_taken(output) and not overwrite:
        raise InputError(f"{output} already exists. Choose another path, or ask to --overwrite it.")
    folder = _existing_ancestor(path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{output} cannot be written: {folder} is not a writable folder.")


@contextmanager
def staged(output: Location, *, overwrite: bool) -> Iterator[zarr.Group]:
    """Yield a new group, which replaces `output` only if the block ends without an error."""
    check_output(output, overwrite=overwrite)
    path = _resolve(output)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.partial-", dir=_existing_ancestor(path)))
    try:
        yield zarr.create_group(LocalStore(scratch / "new"))
        check_output(output, overwrite=overwrite)  # It may have appeared meanwhile.
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.rename(scratch / "old")
        (scratch / "new").rename(path)
    finally:
        if (scratch / "old").exists() and not path.exists():
            (scratch / "old").rename(path)
        shutil.rmtree(scratch)


def _resolve(location: Location) -> Path:
    scheme, is_url, _ = os.fspath(location).partition("://")
    if is_url:  # The rest of a URL may hold credentials.
        raise InputError(f"{scheme}:// locations are not supported. Use a local or mounted path.")
    return Path(location).expanduser().resolve()


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA_FILES)


def _existing_ancestor(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())
