"""Messages from Kafka, in order of time across partitions, and predictions to Kafka."""

import logging
import math
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from operator import itemgetter
from typing import Any, Generic, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

from streamproj.errors import InputError
from streamproj.ingest.address import Address
from streamproj.ingest.transport import MOST_BYTES_PER_BATCH, Connection, Message

log = logging.getLogger(__name__)

_PREFIX = "STREAMPROJ_KAFKA_"
_PATIENCE = 10.0  # Seconds for the first connection.
_SHORT_WAIT = 2.0
_LOOK_EVERY = 2.0  # Seconds between looks for new partitions, or for a lost broker.
_QUIET = 0.5  # Seconds after which a partition without backlog holds no other back.
_LONGEST_HOLD = 5 * 10**9  # Nanoseconds, by such a partition: a sender's clock may be wrong.
_MOST_HELD_BYTES = 64 << 20  # Shared among the partitions.
_BYTES_PER_MESSAGE = 300  # What Python adds to a payload.
_POLL_SECONDS, _POLL_MESSAGES = 0.02, 2_000
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError.SASL_AUTHENTICATION_FAILED,
)

_NO_SUCH_TOPIC = KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)
_PASSING_ERRORS = (
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)

_Held = tuple[int, int, Message]  # Timestamp, offset, message.
_Client = TypeVar("_Client", Consumer, Producer)


class _Link(Generic[_Client]):
    """A client and what is known of its connection. librdkafka does the reconnecting."""

    def __init__(
        self,
        kind: type[_Client],
        address: Address,
        connection: Connection,
        defaults: dict[str, Any],
        fixed: dict[str, Any],
    ) -> None:
        self._address = address
        self._is_reachable = self._was_reachable = self._is_refused = False
        self._failure = "it does not answer"
        fixed = fixed | {"bootstrap.servers": address.servers, "error_cb": self._on_error}
        try:
            self._client: _Client = kind(_configure(connection, defaults, fixed))
        except KafkaException as error:
            cause = re.sub(r'value ".*" for', "value for", error.args[0].str(), flags=re.DOTALL)
            raise InputError(
                f"Cannot set up Kafka: {cause}. Check the TLS files and the {_PREFIX}* variables."
            ) from None

    def _first_look(self) -> list[tuple[str, int]]:
        """Return each partition's topic and number, once the cluster answers."""
        deadline = time.monotonic() + _PATIENCE
        while (partitions := self._look()) is None:
            self._client.poll(0.1)  # Calls _on_error. Nothing is assigned yet.
            if self._is_refused or time.monotonic() >= deadline:
                raise InputError(f"Cannot connect to {self._address}: {self._failure}.")
        return partitions

    def _look(self) -> list[tuple[str, int]] | None:
        names = self._address.topics
        try:  # One request, since each waits behind a fetch. It names one topic, or asks for all.
            topics = self._client.list_topics(
                names[0] if len(names) == 1 else None, timeout=_SHORT_WAIT
            ).topics
        except KafkaException:
            self._note(is_reachable=False)
            return None
        partitions: list[tuple[str, int]] = []
        for name in names:
            error = topics[name].error if name in topics else _NO_SUCH_TOPIC
            if error is None:
                partitions += [(name, number) for number in topics[name].partitions]
            elif error.code() == KafkaError.LEADER_NOT_AVAILABLE:  # It is being created.
                return None
            elif not self._was_reachable:
                raise InputError(
                    f"Cannot use the topic {name} at {self._address.servers}: {error.str()}. "
                    "Check its name and this user's rights, or create it."
                )
        self._note(is_reachable=True)
        return partitions

    def _note(self, *, is_reachable: bool) -> None:
        if self._is_reachable and not is_reachable:
            log.warning("Lost the connection to %s. Reconnecting.", self._address)
        elif is_reachable and not self._is_reachable and self._was_reachable:
            log.info("Connected to %s again.", self._address)
            self._is_refused = False
        self._is_reachable = is_reachable
        self._was_reachable |= is_reachable

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._note(is_reachable=False)
        elif not self._is_refused:
            self._failure = error.str()
            self._is_refused = error.code() in _REFUSALS
            if self._is_refused and self._was_reachable:
                log.warning("Cannot connect to %s: %s. Trying again.", self._address, error.str())


@dataclass(eq=False)
class _Partition:
    topic: str
    number: int
    received: int = 0  # The offset after the last message from the broker,
    released: int = 0  # and after the last one handed on.
    held: deque[_Held] = field(default_factory=deque)
    n_bytes: int = 0
    newest: int = -2  # Milliseconds; Kafka's -1 means that a message has no timestamp.
    active_at: float = -math.inf
    is_at_end: bool = False
    is_paused: bool = False

    @property
    def key(self) -> str:
        return f"{self.topic}/{self.number}"

    def at(self, offset: int = OFFSET_BEGINNING) -> TopicPartition:
        return TopicPartition(self.topic, self.number, offset)

    def hold(self, timestamp: int, offset: int, message: Message) -> None:
        # A running maximum keeps what is held in order. It starts afresh when nothing is, so
        # that one wrong timestamp does not count for ever.
        if timestamp > self.newest or not self.held:
            self.newest = timestamp
        self.held.append((self.newest, offset, message))
        self.n_bytes += len(message.payload) + _BYTES_PER_MESSAGE
        self.received, self.is_at_end = offset + 1, False

    def release(self) -> Message:
        _, offset, message = self.held.popleft()
        self.n_bytes -= len(message.payload) + _BYTES_PER_MESSAGE
        self.released = offset + 1
        return message


class KafkaSource(_Link[Consumer]):
    """Reads from the offsets that the store committed with its rows; Kafka keeps none for us."""

    keeps_order = False
    has_ended = False

    def __init__(
        self, address: Address, connection: Connection, store_id: str, offsets: dict[str, int]
    ) -> None:
        defaults = {
            "group.id": f"streamproj-{store_id}",  # Required, though the group is never joined.
            "queued.max.messages.kbytes": 16 << 10,
            "queued.min.messages": 50_000,
            "fetch.max.bytes": 16 << 20,
            "fetch.queue.backoff.ms": 10,  # The default idles for a second at each full queue.
            "fetch.wait.max.ms": 100,  # A resumed partition waits for the fetch under way.
        }
        fixed = {
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "allow.auto.create.topics": False,
        }
        super().__init__(Consumer, address, connection, defaults, fixed)
        self.is_connected = True
        self._offsets = dict(offsets)
        self._partitions: dict[tuple[str, int], _Partition] = {}
        try:
            self._assign(self._first_look())
        except InputError:
            self.close()
            raise
        log.info("Reading from %s.", address)

    def take(self, most: int, seconds: float) -> list[Message]:
        deadline = time.monotonic() + seconds
        if time.monotonic() >= self._next_look:
            self._assign(self._look() or [])
        batch: list[Message] = []
        n_bytes, wait, last = 0, 0.0, None
        while True:
            self._receive(wait)
            for timestamp, partition in self._in_order():
                # Equal timestamps stay together, even past `most`: only the caller can sort them.
                if n_bytes >= MOST_BYTES_PER_BATCH or (len(batch) >= most and timestamp != last):
                    break
                batch.append(partition.release())
                n_bytes, last = n_bytes + len(batch[-1].payload), timestamp
            self._regulate()
            wait = min(_POLL_SECONDS, deadline - time.monotonic())
            if len(batch) >= most or n_bytes >= MOST_BYTES_PER_BATCH or wait <= 0:
                break
        is_waiting = any(each.held or not each.is_at_end for each in self._partitions.values())
        # An empty batch must not pass for silence while messages are on their way.
        self.is_connected = self._is_reachable and (bool(batch) or not is_waiting)
        return batch

    def offsets(self) -> dict[str, int]:
        released = {each.key: each.released for each in self._partitions.values() if each.released}
        return self._offsets | released

    def acknowledge(self) -> None:
        pass

    def close(self) -> None:
        self._client.close()

    def _assign(self, partitions: list[tuple[str, int]]) -> None:
        for name in partitions:
            if name not in self._partitions:
                partition = self._partitions[name] = _Partition(*name)
                offset = self._offsets.get(partition.key, OFFSET_BEGINNING)
                self._client.incremental_assign([partition.at(offset)])
        self._next_look = time.monotonic() + _LOOK_EVERY

    def _receive(self, seconds: float) -> None:
        records: list[Any] = self._client.consume(_POLL_MESSAGES, seconds)
        arrival, now = time.time_ns(), time.monotonic()
        for record in records:
            topic = record.topic()
            partition = self._partitions.get((topic, record.partition()))
            if record.error() is not None or partition is None:
                self._on_event(record, partition)
                continue
            message = Message(record.value() or b"", topic, arrival)
            partition.hold(record.timestamp()[1], record.offset(), message)
            partition.active_at = now

    def _on_event(self, record: Any, partition: _Partition | None) -> None:
        error = record.error()
        if partition and error.code() == KafkaError._PARTITION_EOF:
            partition.received, partition.is_at_end = record.offset(), True
        elif partition and error.code() == KafkaError._AUTO_OFFSET_RESET:
            cause = (
                f"Kafka no longer has the next message of {partition.key}: "
                "it has expired, or the topic was made anew."
            )
            if not self._address.from_earliest:
                raise InputError(
                    f"{cause} Add ?from=earliest to the URL to go on from the oldest one it has."
                )
            log.warning("%s Going on from the oldest one it has.", cause)
            self._client.incremental_unassign([partition.at()])
            self._client.incremental_assign([partition.at()])
        elif error.code() in _PASSING_ERRORS:
            log.warning("Trouble reading from %s: %s.", self._address, error.str())
        else:  # librdkafka may skip what it cannot read, and the next commit would lose it.
            raise InputError(f"Cannot read from {self._address}: {error.str()}.")

    def _in_order(self) -> Iterator[tuple[int, _Partition]]:
        """Yield the timestamp and partition of each message that no other can still precede.

        The caller releases that message before it asks for the next.
        """
        behind = active = math.inf
        for partition in self._partitions.values():
            # A paused partition can bring nothing newer, so equal timestamps must go.
            horizon = partition.newest + partition.is_paused
            if self._has_backlog(partition):
                behind = min(behind, horizon)
            elif time.monotonic() - partition.active_at < _QUIET:
                active = min(active, horizon)
        overdue = time.time_ns() - _LONGEST_HOLD

        def drain(partition: _Partition) -> Iterator[tuple[int, _Partition]]:
            while partition.held:
                timestamp, _, message = partition.held[0]
                if timestamp >= behind or (timestamp >= active and message.arrival > overdue):
                    return
                yield timestamp, partition

        return merge(*map(drain, self._partitions.values()), key=itemgetter(0))

    def _has_backlog(self, partition: _Partition) -> bool:
        if not partition.is_at_end:
            return True
        # New messages may be queued in librdkafka behind those of other partitions.
        _, end = self._client.get_watermark_offsets(partition.at(), cached=True)
        return partition.received < end

    def _regulate(self) -> None:
        """Pause partitions that run far ahead, and resume them when the others draw near."""
        share = _MOST_HELD_BYTES / len(self._partitions)
        for partition in self._partitions.values():
            if not partition.is_paused and partition.n_bytes > share:
                self._client.pause([partition.at()])
                partition.is_paused, partition.is_at_end = True, False
            elif partition.is_paused and partition.n_bytes <= share / 2:
                self._client.resume([partition.at()])
                partition.is_paused = False


class KafkaSink(_Link[Producer]):
    def __init__(self, address: Address, connection: Connection) -> None:
        self._topic = address.topic_to_publish()
        self._queued: list[bytes] = []  # What librdkafka already has of an unfinished send.
        self._refusal: KafkaError | None = None
        defaults = {"queue.buffering.max.kbytes": 16 << 10}
        fixed = {
            "enable.idempotence": True,
            "message.timeout.ms": 0,  # Never give up.
            "delivery.report.only.error": True,
            "on_delivery": self._on_failure,
        }
        super().__init__(Producer, address, connection, defaults, fixed)
        self._first_look()

    def send(self, payloads: Sequence[bytes]) -> bool:
        if list(payloads[: len(self._queued)]) != self._queued:
            self._queued = []
        while len(self._queued) < len(payloads):
            payload = payloads[len(self._queued)]
            try:
                # One key means one partition, and Kafka keeps order only within one.
                self._client.produce(self._topic, payload, key=b"streamproj")
                self._queued.append(payload)
            except BufferError:
                if not self._flush():
                    return False
            except KafkaException as error:
                raise self._refused(error.args[0]) from error
        if not self._flush():
            return False
        self._queued = []
        return True

    def close(self) -> None:
        self._client.purge(blocking=False)
        self._client.flush(0)

    def _flush(self) -> bool:
        is_done = self._client.flush(_SHORT_WAIT) == 0
        if self._refusal is not None:
            raise self._refused(self._refusal)
        if is_done and self._queued:
            self._note(is_reachable=True)
        return is_done

    def _on_failure(self, error: KafkaError | None, record: Any) -> None:
        self._refusal = self._refusal or error

    def _refused(self, error: KafkaError) -> InputError:
        return InputError(f"Cannot publish to {self._address}: {error.str()}.")


def _configure(
    connection: Connection, defaults: dict[str, Any], fixed: dict[str, Any]
) -> dict[str, Any]:
    given = {
        name.removeprefix(_PREFIX).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX)
    }
    for name in sorted(given.keys() & fixed.keys()):
        log.warning("Ignoring the Kafka property %s, which streamproj sets itself.", name)
        del given[name]  # The fixed ones must come last, after any alias of theirs.
    files = {
        "ssl.ca.location": connection.ca_file,
        "ssl.certificate.location": connection.cert_file,
        "ssl.key.location": connection.key_file,
    }
    given |= {name: path for name, path in files.items() if path}
    # Credentials travel in the clear only for those who ask for that.
    if any(name.startswith("sasl.") for name in given):
        given.setdefault("security.protocol", "sasl_ssl")
    elif any(name.startswith("ssl.") for name in given):
        given.setdefault("security.protocol", "ssl")
    if any(files.values()) and not given["security.protocol"].lower().endswith("ssl"):
        raise InputError(f"TLS files were given, but {_PREFIX}SECURITY_PROTOCOL turns TLS off.")
    common = {"client.id": "streamproj", "log_level": 0, "reconnect.backoff.max.ms": 5_000}
    return common | defaults | given | fixed
