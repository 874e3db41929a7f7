"""Messages from an MQTT 5 broker, acknowledged once they are on disk, and predictions to one."""

import hashlib
import logging
import os
import re
import select
import socket
import ssl
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamproj.errors import InputError
from streamproj.ingest.address import Address
from streamproj.ingest.transport import MOST_BYTES_PER_BATCH, Connection, Message

log = logging.getLogger(__name__)

_PATIENCE = 10.0  # Seconds for the first connection.
_SHORT_WAIT = 2.0
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 5.0  # Between attempts to connect.
_KEEPALIVE = 30
_NEVER_EXPIRES = 0xFFFFFFFF
_MOST_UNACKNOWLEDGED = 65_535  # The protocol's limit.
_SMALLEST_WINDOW = 10  # No common broker allows fewer unacknowledged messages.
_STALL = 0.02  # Seconds of silence that suggest a broker is waiting for acknowledgements.
_MOST_UNCONFIRMED = 1_000
_PASSING_REFUSALS = ("Server unavailable", "Server busy", "Connection rate exceeded")
_PUBACK = struct.Struct("!2sH")


class _Link:
    """A client that is connected, or on its way back."""

    def __init__(self, address: Address, connection: Connection, client_id: str) -> None:
        self.is_connected = False
        self._address = address
        self._was_connected = False
        self._failure = "it does not answer"
        self._is_refused = False
        self._delay, self._next_attempt = _FIRST_DELAY, 0.0
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5, manual_ack=True
        )
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        username = address.username or os.environ.get("STREAMPROJ_MQTT_USERNAME")
        password = address.password or os.environ.get("STREAMPROJ_MQTT_PASSWORD")
        if username:
            client.username_pw_set(username, password)
        elif password:
            raise InputError("The MQTT password needs a user name. Set STREAMPROJ_MQTT_USERNAME.")
        if address.scheme == "mqtts":
            client.tls_set_context(_tls_context(connection))
        elif connection != Connection():
            raise InputError(f"TLS files were given, but {address} is not encrypted. Use mqtts://.")

    def _open(self, session: Properties | None = None) -> None:
        self._client.connect_async(
            *self._address.hosts[0], _KEEPALIVE, clean_start=session is None, properties=session
        )
        deadline = time.monotonic() + _PATIENCE
        while not self._is_ready():
            left = deadline - time.monotonic()
            if self._is_refused or left <= 0:
                self._client.disconnect()
                raise InputError(f"Cannot connect to {self._address}: {self._failure}.")
            self._step(left)

    def _is_ready(self) -> bool:
        return self.is_connected

    def _step(self, seconds: float) -> bool:
        """Connect if it is time, or wait for a packet. Return whether there was one."""
        # Client.loop does much the same, but does not say whether anything came.
        client = self._client
        if (stream := client.socket()) is None:
            time.sleep(max(0, min(seconds, self._next_attempt - time.monotonic())))
            if time.monotonic() >= self._next_attempt:
                self._attempt()
            return False
        has_input = isinstance(stream, ssl.SSLSocket) and stream.pending() > 0
        if not has_input:
            writers = [stream] if client.want_write() else []
            # Wake every second, to keep the connection alive.
            has_input = bool(select.select([stream], writers, [], min(seconds, 1))[0])
        if has_input:
            client.loop_read()
        client.loop_write()
        client.loop_misc()
        return has_input

    def _attempt(self) -> None:
        try:
            self._client.reconnect()
        except OSError as error:
            is_tls = isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError)
            self._fail(str(error.strerror or error).rstrip("."), is_refusal=is_tls)
        self._next_attempt = time.monotonic() + self._delay
        self._delay = min(2 * self._delay, _LONGEST_DELAY)

    def _fail(self, cause: str, *, is_refusal: bool) -> None:
        if is_refusal and self._was_connected and cause != self._failure:
            log.warning("Cannot connect to %s: %s. Trying again.", self._address, cause)
        self._failure, self._is_refused = cause, is_refusal

    def _on_connect(
        self, client: Client, data: Any, flags: ConnectFlags, reason: ReasonCode, properties: Any
    ) -> None:
        if reason.is_failure:
            cause = f"the broker refused ({reason})"
            if reason in ("Not authorized", "Bad user name or password"):
                cause += ". Check STREAMPROJ_MQTT_USERNAME and STREAMPROJ_MQTT_PASSWORD"
            self._fail(cause, is_refusal=reason not in _PASSING_REFUSALS)
            return
        if self._was_connected:
            log.info("Connected to %s again.", self._address)
        self._start_session(is_resumed=flags.session_present)
        self.is_connected = self._was_connected = True
        self._delay, self._failure, self._is_refused = _FIRST_DELAY, "it does not answer", False

    def _start_session(self, *, is_resumed: bool) -> None:
        pass

    def _on_disconnect(
        self, client: Client, data: Any, flags: Any, reason: ReasonCode, properties: Any
    ) -> None:
        if self.is_connected:
            detail = f" ({reason})" if flags.is_disconnect_packet_from_server else ""
            log.warning("Lost the connection to %s%s. Reconnecting.", self._address, detail)
        elif not self._failure.startswith("the broker refused"):
            # TLS 1.3 rejects a client's certificate only after the handshake.
            is_tls = self._address.scheme == "mqtts"
            hint = "Check --cert-file and --key-file" if is_tls else "It may expect mqtts://"
            self._fail(f"the broker hung up. {hint}", is_refusal=is_tls)
        self.is_connected = False

    def close(self) -> None:
        self._client.on_disconnect = None
        self.is_connected = False
        self._client.disconnect()
        self._client.loop_stop()


class MqttSource(_Link):
    """Reads in the calling thread, so a slow caller leaves messages with the broker."""

    keeps_order = True
    has_ended = False

    def __init__(
        self, address: Address, connection: Connection, store_id: str, offsets: dict[str, int]
    ) -> None:
        # Other filters get another session, so that a mistyped one cannot drain the backlog.
        # 23 letters and digits are what every broker must accept.
        digest = hashlib.sha256("\0".join([store_id, *sorted(address.topics)]).encode()).hexdigest()
        super().__init__(address, connection, f"streamproj{digest}"[:23])
        self._batch: list[Message] = []
        self._n_bytes = 0
        self._unacknowledged: list[int] = []
        self._window = _SMALLEST_WINDOW  # The most that the broker has left unacknowledged.
        self._is_reading = False
        self._sensor_of = lru_cache(maxsize=1 << 16)(self._find_sensor)
        self._client.on_message, self._client.on_subscribe = self._on_message, self._on_subscribe
        session = Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval = _NEVER_EXPIRES
        session.ReceiveMaximum = _MOST_UNACKNOWLEDGED
        self._open(session)

    def take(self, most: int, seconds: float) -> list[Message]:
        deadline = time.monotonic() + seconds
        batch, read = self._batch, self._client.loop_read
        while len(batch) < most and self._n_bytes < MOST_BYTES_PER_BATCH:
            left = max(0, deadline - time.monotonic())
            # A broker may keep a smaller window than we ask for, and does not say so.
            may_be_stalled = self.is_connected and len(self._unacknowledged) == self._window
            has_input = self._step(min(left, _STALL) if may_be_stalled else left)
            size = -1
            while size < len(batch) < most and self._n_bytes < MOST_BYTES_PER_BATCH:
                size = len(batch)
                read()
                if time.monotonic() >= deadline:
                    break
            is_full = len(self._unacknowledged) >= _MOST_UNACKNOWLEDGED
            if is_full or (may_be_stalled and not has_input) or time.monotonic() >= deadline:
                break
        self._batch, self._n_bytes = [], 0
        return batch

    def offsets(self) -> dict[str, int]:
        return {}  # The broker keeps our place.

    def acknowledge(self) -> None:
        packets = b"".join([_PUBACK.pack(b"\x40\x02", mid) for mid in self._unacknowledged])
        self._window = max(self._window, len(self._unacknowledged))
        self._unacknowledged = []
        if not (packets and self.is_connected):
            return
        # Client.ack makes a system call a message, and wakes the broker each time.
        stream = cast(socket.socket, self._client.socket())
        try:
            stream.settimeout(_KEEPALIVE)
            self._client.loop_write()  # Finish any packet that paho has begun.
            stream.sendall(packets)
            stream.setblocking(False)
        except OSError:
            with suppress(OSError):  # paho finds it shut, and the broker sends the batch again.
                stream.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if not self.is_connected:
            super().close()
            return
        # Closing with unread input resets the connection, and the broker then misses the last
        # acknowledgements. Keep it open until the broker has read as far as our goodbye.
        stream = cast(socket.socket, self._client.socket())
        with socket.fromfd(stream.fileno(), stream.family, stream.type) as copy, suppress(OSError):
            super().close()
            copy.settimeout(_SHORT_WAIT)
            deadline = time.monotonic() + _SHORT_WAIT
            while copy.recv(1 << 20) and time.monotonic() < deadline:
                pass

    def _is_ready(self) -> bool:
        return self._is_reading

    def _start_session(self, *, is_resumed: bool) -> None:
        if self._was_connected and not is_resumed:
            log.warning(
                "%s has forgotten this reader, so messages sent meanwhile are lost. "
                "Turn on the broker's persistence.",
                self._address,
            )
        self._unacknowledged = []  # Packet numbers mean nothing on another connection.
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        self._client.subscribe([(topic, options) for topic in self._address.topics])

    def _on_subscribe(
        self, client: Client, data: Any, mid: int, reasons: list[ReasonCode], properties: Any
    ) -> None:
        for topic, reason in zip(self._address.topics, reasons, strict=False):
            if reason.is_failure:
                raise InputError(
                    f"The broker at {self._address.servers} refused a subscription to {topic} "
                    f"({reason}). Check this user's rights."
                )
            if reason.value == 0:
                log.warning("The broker grants only QoS 0 for %s: messages can be lost.", topic)
        self._announce()

    def _announce(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            log.info("Reading from %s.", self._address)

    def _on_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        if message.qos:
            self._unacknowledged.append(message.mid)
        sensor = self._sensor_of(message.topic)
        if not message.retain:
            payload = bytes(message.payload)
            self._n_bytes += len(payload)
            self._batch.append(Message(payload, sensor, time.time_ns()))

    def _find_sensor(self, topic: str) -> str:
        # A backlog comes ahead of the answer to our subscription, and can be very long.
        self._announce()
        for pattern in self._address.topics:
            pattern = re.sub(r"^\$share/[^/]+/", "", pattern)
            if topic_matches_sub(pattern, topic):
                levels = topic.split("/")
                n_fixed = re.split("[+#]", pattern)[0].count("/")
                return "/".join(levels[n_fixed:] or levels[-1:])
        return topic


class MqttSink(_Link):
    """Publishes from paho's thread, which also answers pings and reconnects."""

    def __init__(self, address: Address, connection: Connection) -> None:
        self._topic = address.topic_to_publish()
        super().__init__(address, connection, client_id="")
        self._queued: list[bytes] = []  # What paho already has of an unfinished send.
        self._n_published = self._n_answered = 0
        self._refusal: ReasonCode | None = None
        self._progress = threading.Condition()
        self._client.on_publish = self._on_publish
        self._client.reconnect_delay_set(1, int(_LONGEST_DELAY))
        self._open()
        self._client.loop_start()

    def send(self, payloads: Sequence[bytes]) -> bool:
        if list(payloads[: len(self._queued)]) != self._queued:
            self._queued = []
        for payload in payloads[len(self._queued) :]:
            if not self._wait(most_unconfirmed=_MOST_UNCONFIRMED - 1):
                return False
            self._client.publish(self._topic, payload, qos=1)
            self._n_published += 1
            self._queued.append(payload)
        if not self._wait(most_unconfirmed=0):
            return False
        self._queued = []
        return True

    def _wait(self, most_unconfirmed: int) -> bool:
        with self._progress:
            while self._n_published - self._n_answered > most_unconfirmed:
                if not self._progress.wait(_SHORT_WAIT):
                    return False
        if self._refusal is not None:
            raise InputError(f"Cannot publish to {self._address}: {self._refusal}.")
        return True

    def _on_publish(
        self, client: Client, data: Any, mid: int, reason: ReasonCode, properties: Any
    ) -> None:
        with self._progress:
            if reason.is_failure:
                self._refusal = reason
            self._n_answered += 1
            self._progress.notify()


def _tls_context(connection: Connection) -> ssl.SSLContext:
    if connection.key_file and not connection.cert_file:
        raise InputError("--key-file needs --cert-file.")
    try:
        context = ssl.create_default_context(cafile=connection.ca_file)
        if connection.cert_file:
            # Without a password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(connection.cert_file, connection.key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, vars(connection).values()))
        raise InputError(
            f"Cannot load the TLS files {files}: {error.strerror}. "
            "They must be PEM files, and the key unencrypted."
        ) from error
    return context
