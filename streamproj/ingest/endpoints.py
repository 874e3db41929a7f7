"""Opening the source or the sink that an address names."""

from importlib import import_module
from typing import Any

from streamproj.errors import InputError
from streamproj.files.options import Reading
from streamproj.ingest.address import Address
from streamproj.ingest.standard import Lines, StandardOutput
from streamproj.ingest.transport import Connection, Sink, Source
from streamproj.storage.commit import Commit

STANDARD = "-"


def open_source(url: str, connection: Connection, record: Commit, reading: Reading) -> Source:
    if url == STANDARD:
        return Lines(reading)
    address = Address.parse(url)
    return _client(address, "Source")(address, connection, record.store_id, record.offsets)


def open_sink(url: str, connection: Connection) -> Sink:
    if url == STANDARD:
        return StandardOutput()
    address = Address.parse(url)
    return _client(address, "Sink")(address, connection)


def _client(address: Address, role: str) -> Any:
    extra = "kafka" if address.scheme == "kafka" else "mqtt"
    try:
        module = import_module(f"streamproj.ingest.{extra}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"{address.scheme}:// needs the package {error.name}. "
            f"Install streamproj with the extra [{extra}]."
        ) from None
    return getattr(module, extra.title() + role)
