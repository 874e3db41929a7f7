"""Brokers on loopback: a real mosquitto, and librdkafka's mock of a Kafka cluster."""

import datetime
import getpass
import ipaddress
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import wait_for
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

HOST = "127.0.0.1"
MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


def committed_rows(store):
    path = store / "zarr.json"  # Opening the group each time would slow the ingester down.
    attributes = json.loads(path.read_text())["attributes"] if path.exists() else {}
    return attributes.get("streamproj", {}).get("commit", {}).get("rows", 0)


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Mosquitto:
    """A broker that drops nothing, with one open port for the tests' own clients."""

    def __init__(self, folder, *settings):
        self.folder, self.port = folder, free_port()
        folder.mkdir()
        lines = [
            f"user {getpass.getuser()}",  # Root would otherwise become a user who cannot write.
            "persistence true",
            f"persistence_location {folder}/",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            "allow_anonymous true",
            f"listener {self.port} {HOST}",
            *settings,
        ]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.start()

    def start(self):
        log = self.folder / "log"
        with log.open("w") as output:
            command = [MOSQUITTO, "-c", self.folder / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        wait_for(lambda: " running" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def close(self):
        self.process.kill()
        self.process.wait()

    def url(self, topic):
        return f"mqtt://{HOST}:{self.port}/{topic}"

    @contextmanager
    def client(self, name):
        """A plain paho client with a lasting session."""
        client = Client(CallbackAPIVersion.VERSION2, name, protocol=MQTTv5)
        session = Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval = 3600
        session.ReceiveMaximum = 65_535
        client.connect(HOST, self.port, clean_start=False, properties=session)
        try:
            yield client
        finally:
            client.disconnect()

    def publish(self, topic, payloads, qos=1, retain=False):
        client = Client(CallbackAPIVersion.VERSION2)  # MQTT 3.1.1, as many sensors speak.
        client.connect(HOST, self.port)
        for count, payload in enumerate(payloads, 1):
            receipt = client.publish(topic, payload, qos, retain)
            if count % 20 == 0 or count == len(payloads):
                while not (receipt.is_published() and client.is_connected()):
                    assert client.loop() == 0
        client.disconnect()

    def subscribe(self, name, topic):
        """Make the broker keep messages for the client of this name."""
        with self.client(name) as client:
            answers = []
            client.on_subscribe = lambda *answer: answers.append(answer)
            client.subscribe(topic, qos=1)
            while not answers:
                assert client.loop() == 0

    def listen(self, topic):
        """Return a function that waits for a number of the payloads published from now on."""
        self.subscribe("listener", topic)

        def read(count):
            payloads = []
            with self.client("listener") as client:
                client.on_message = lambda _, __, message: payloads.append(bytes(message.payload))

                def has_all():
                    for _ in range(200):
                        client.loop(0)
                    return len(payloads) >= count

                wait_for(has_all)
            return payloads

        return read


class MockKafka:
    """Topics appear on first use, with 4 partitions that each keep about 5 MB."""

    def __init__(self):
        settings = {"enable.idempotence": True, "queue.buffering.max.messages": 0, "log_level": 0}
        self.producer = Producer({"test.mock.num.brokers": 1, **settings})
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self.server = f"{broker.host}:{broker.port}"

    def close(self):
        self.producer = None  # The cluster lives as long as its producer.

    def url(self, topic):
        return f"kafka://{self.server}/{topic}"

    def create(self, topic):
        wait_for(lambda: self.producer.list_topics(topic, timeout=30).topics[topic].partitions)

    def publish(self, topic, payloads, partitions=None, timestamps=None):
        """Spread the payloads over the partitions, and stamp them with the present, unless told."""
        self.create(topic)
        for index, payload in enumerate(payloads):
            partition = index % 4 if partitions is None else int(partitions[index])
            timestamp = 0 if timestamps is None else int(timestamps[index])
            self.producer.produce(topic, payload, partition=partition, timestamp=timestamp)
        assert self.producer.flush(60) == 0

    def listen(self, topic):
        self.create(topic)

        def read(count):
            consumer = Consumer({"bootstrap.servers": self.server, "group.id": "listener"})
            consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in range(4)])
            records = []
            wait_for(lambda: records.extend(consumer.consume(10_000, 0.1)) or len(records) >= count)
            consumer.close()
            return [record.value() for record in records]

        return read


def write_certificates(folder):
    """Write NAME.pem and NAME.key for a ca, its server and client, and an unrelated stranger."""
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issuers = {"ca": "ca", "server": "ca", "client": "ca", "stranger": "stranger"}
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in issuers}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in issuers}
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    for name, issuer in issuers.items():
        public, serial = keys[name].public_key(), x509.random_serial_number()
        certificate = (
            x509.CertificateBuilder(
                names[issuer], names[name], public, serial, now - day, now + day
            )
            .add_extension(x509.BasicConstraints(name == issuer, None), critical=True)
            .add_extension(host, critical=False)
            .sign(keys[issuer], hashes.SHA256())
        )
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
        key = keys[name].private_bytes(pem, pkcs8, serialization.NoEncryption())
        (folder / f"{name}.key").write_bytes(key)
