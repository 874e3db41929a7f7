"""MQTT against mosquitto, and Kafka against librdkafka's mock: the classes, then the command."""

import json
import logging
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr
from brokers import (
    HOST,
    MOSQUITTO,
    MockKafka,
    Mosquitto,
    committed_rows,
    free_port,
    write_certificates,
)
from helpers import QUICK_OPTIONS, relative_mse, sensors, wait_for
from numpy.testing import assert_array_equal

from streamproj.errors import InputError
from streamproj.ingest.transport.address import Address
from streamproj.ingest.transport.interface import Connection
from streamproj.ingest.transport.kafka import source as kafka_module
from streamproj.ingest.transport.kafka.sink import KafkaSink
from streamproj.ingest.transport.kafka.source import KafkaSource
from streamproj.ingest.transport.link import Link
from streamproj.ingest.transport.mqtt import source as mqtt_module
from streamproj.ingest.transport.mqtt.sink import MqttSink
from streamproj.ingest.transport.mqtt.source import MqttSource

PASSWORD = "s3cret-horse"
START = 1_700_000_000  # Seconds since 1970.
PLAIN = Connection()


@pytest.fixture
def keep():
    """Close things when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def start_mosquitto(tmp_path, keep):
    if MOSQUITTO is None:
        pytest.skip("mosquitto is not installed")
    return lambda *settings: keep(Mosquitto(tmp_path / "mosquitto", *settings))


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def kafka(keep):
    return keep(MockKafka())


@pytest.fixture(params=["mosquitto", "kafka"])
def broker(request):
    broker = request.getfixturevalue(request.param)
    if request.param == "kafka":
        broker.create("plant")
    return broker


@pytest.fixture
def tls_broker(start_mosquitto, tmp_path):
    """Wants a client certificate on its second port."""
    write_certificates(tmp_path)
    port = free_port()
    broker = start_mosquitto(
        f"listener {port} {HOST}",
        f"cafile {tmp_path}/ca.pem",
        f"certfile {tmp_path}/server.pem",
        f"keyfile {tmp_path}/server.key",
        "require_certificate true",
    )
    return broker, port


@pytest.fixture
def guarded_broker(start_mosquitto, tmp_path):
    """Knows the user ann, who may only read; anonymous clients may write."""
    (tmp_path / "passwords").write_text(f"ann:{PASSWORD}\n")
    (tmp_path / "rights").write_text("topic write #\nuser ann\ntopic read #\n")
    if MOSQUITTO:
        subprocess.run(["mosquitto_passwd", "-U", tmp_path / "passwords"], check=True)
    return start_mosquitto(f"password_file {tmp_path}/passwords", f"acl_file {tmp_path}/rights")


@pytest.fixture
def connect(keep):
    def connect(url, connection=PLAIN, offsets=None):
        kind = KafkaSource if url.startswith("kafka") else MqttSource
        return keep(kind(Address.parse(url), connection, "store", offsets or {}))

    return connect


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(Link, "patience", 0.5)
    monkeypatch.setattr(Link, "short_wait", 0.3)


def numbers(*bounds):
    return [b"%d" % number for number in range(*bounds)]


def take(source, n_messages):
    messages = []

    def has_all():
        messages.extend(source.take(min(n_messages - len(messages), 1000), 0.1))
        return len(messages) == n_messages

    wait_for(has_all)
    return messages


def payloads_of(messages):
    return [message.payload for message in messages]


# URLs


def test_url_keeps_wildcards_and_hides_credentials():
    address = Address.parse("mqtts://ann:p%2F@:#,?w@[::1]/plant/#,lab/+/a%2Cb")
    assert (address.username, address.password) == ("ann", "p/@:#,?w")
    assert address.topics == ("plant/#", "lab/+/a,b")
    assert str(address) == "mqtts://[::1]:8883/plant/#,lab/+/a,b"
    assert "ann" not in repr(address) and "?w" not in repr(address)


def test_kafka_url_takes_several_hosts():
    address = Address.parse("kafka://one.example,two:19092/a,b?from=earliest")
    assert address.hosts == (("one.example", 9092), ("two", 19092))
    assert address.topics == ("a", "b") and address.from_earliest


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:{}@host/a",
        "mqtt://ann:{}@host",
        "mqtt://ann:{}/a",
        "mqtt://ann:12/{}@host/a",
        "mqtt://ann:{}@host:70000/a",
        "mqtt://ann:{}@ho..st/a",
        "mqtt://ann:{}@/a",
        "mqtt://ann:{}@one,two/a",
        "mqtt://ann:{}@host/a/#/b",
        "mqtt://ann:{}@host/a+",
        "mqtt://ann:{}@host/a,",
        "mqtt://host/a?password={}",
        "kafka://ann:{}@host/a",
        "kafka://host/a/#",
    ],
)
def test_bad_url_is_refused_without_its_password(url):
    with pytest.raises(InputError) as caught:
        Address.parse(url.format(PASSWORD))
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("topic", ["a/#", "a/+/b", "a,b"])
def test_sink_needs_one_plain_topic(topic):
    with pytest.raises(InputError, match="one topic"):
        Address.parse(f"mqtt://host/{topic}").topic_to_publish()


# MQTT


def test_mqtt_names_sensors_skips_retained_and_takes_qos_0(mosquitto, connect):
    mosquitto.publish("plant/old", [b"0"], retain=True)
    source = connect(mosquitto.url("plant/#,lab/+/ph,yard/wind,$share/group/dock/#"))
    for topic in ("plant/line1/temp", "plant", "lab/3/ph", "yard/wind", "dock/crane"):
        mosquitto.publish(topic, [b"1"])
    mosquitto.publish("plant/quick", [b"1"], qos=0)
    topics = [message.topic for message in take(source, 6)]
    assert topics == ["line1/temp", "plant", "3/ph", "wind", "crane", "quick"]


def test_mqtt_repeats_only_what_was_not_acknowledged(mosquitto, connect):
    source = connect(mosquitto.url("plant"))
    mosquitto.publish("plant", numbers(5000))
    take(source, 3000)
    source.acknowledge()
    take(source, 500)
    source.close()
    assert payloads_of(take(connect(mosquitto.url("plant")), 2000)) == numbers(3000, 5000)


def test_mqtt_keeps_the_backlog_while_another_topic_is_read(mosquitto, connect):
    connect(mosquitto.url("old")).close()
    source = connect(mosquitto.url("new"))
    mosquitto.publish("old", [b"1"])
    mosquitto.publish("new", [b"2"])
    assert payloads_of(take(source, 1)) == [b"2"]
    assert payloads_of(take(connect(mosquitto.url("old")), 1)) == [b"1"]


@pytest.mark.parametrize("limit", ["_MOST_UNACKNOWLEDGED", "the broker's"])
def test_mqtt_does_not_wait_while_the_broker_waits(mosquitto, connect, monkeypatch, limit):
    with monkeypatch.context() as patch:
        patch.setattr(mqtt_module, "_MOST_UNACKNOWLEDGED", 32)
        source = connect(mosquitto.url("plant"))
    if limit == "_MOST_UNACKNOWLEDGED":
        monkeypatch.setattr(mqtt_module, limit, 32)
    mosquitto.publish("plant", numbers(64))
    take(source, 32)
    source.acknowledge()
    assert payloads_of(source.take(1000, seconds=600)) == numbers(32, 64)


def test_mqtt_batch_is_bounded_in_bytes(mosquitto, connect):
    source = connect(mosquitto.url("plant"))
    mosquitto.publish("plant", [bytes(1 << 20)] * 20)
    assert len(source.take(1000, seconds=60)) == 16


def test_mqtt_reconnects_and_forgets_old_acknowledgements(mosquitto, connect, caplog):
    caplog.set_level(logging.INFO)
    source = connect(mosquitto.url("plant"))
    mosquitto.publish("plant", numbers(50))
    take(source, 50)
    mosquitto.stop()
    wait_for(lambda: source.take(1, 0.05) == [] and not source.is_connected)
    source.acknowledge()
    mosquitto.start()
    assert payloads_of(take(source, 50)) == numbers(50)
    assert source.is_connected
    assert [text.split()[0] for text in caplog.messages] == ["Reading", "Lost", "Connected"]


@pytest.mark.parametrize(
    ("host", "ca", "client", "cause"),
    [
        (HOST, "stranger", "client", "certificate verify failed"),
        ("localhost", "ca", "client", "Hostname mismatch"),
        (HOST, "ca", "stranger", "--cert-file"),
        (HOST, "ca", None, "--cert-file"),
        (HOST, "absent", None, "absent.pem"),
    ],
)
def test_mqtt_names_a_refused_certificate(tls_broker, connect, tmp_path, host, ca, client, cause):
    files = [f"{ca}.pem", *([f"{client}.pem", f"{client}.key"] if client else [])]
    connection = Connection(*(str(tmp_path / name) for name in files))
    with pytest.raises(InputError, match=cause):
        connect(f"mqtts://{host}:{tls_broker[1]}/plant", connection)


def test_mqtt_does_not_ignore_tls_files(mosquitto, connect):
    with pytest.raises(InputError, match="mqtts://"):
        connect(mosquitto.url("plant"), Connection(ca_file="ca.pem"))


def test_mqtt_sink_reports_a_forbidden_topic(guarded_broker, keep):
    url = guarded_broker.url("out").replace("//", f"//ann:{PASSWORD}@")
    with pytest.raises(InputError, match="Not authorized"):
        keep(MqttSink(Address.parse(url), PLAIN)).send([b"1"])


def test_mqtt_sink_sends_one_copy_across_an_outage(mosquitto, keep, request):
    read = mosquitto.listen("out")
    sink = keep(MqttSink(Address.parse(mosquitto.url("out")), PLAIN))
    request.getfixturevalue("impatient")
    mosquitto.stop()
    assert not sink.send(numbers(10))
    assert not sink.send(numbers(3000))
    mosquitto.start()
    wait_for(lambda: sink.send(numbers(3000)))
    assert read(3000) == numbers(3000)


def test_absent_broker_is_named(broker, connect, impatient):
    url = broker.url("plant")
    broker.close()
    with pytest.raises(InputError, match=r"Cannot connect to .*refused"):
        connect(url)


# Kafka


@pytest.mark.parametrize("step", [1, 0], ids=["rising times", "one time"])
def test_kafka_merges_partitions_by_time_in_bounded_memory(kafka, connect, monkeypatch, step):
    monkeypatch.setattr(kafka_module, "_MOST_HELD_BYTES", 1 << 20)
    partitions = np.random.default_rng(0).choice(4, 20_000, p=[0.7, 0.2, 0.099, 0.001])
    kafka.publish("plant", numbers(20_000), partitions, 1000 + step * np.arange(20_000))
    taken = payloads_of(take(connect(kafka.url("plant")), 20_000))
    assert (taken if step else sorted(taken, key=int)) == numbers(20_000)


def test_kafka_offsets_cover_only_what_was_taken(kafka, connect):
    kafka.publish("a", numbers(0, 2000, 2), timestamps=range(1, 2001, 2))
    kafka.publish("b", numbers(1, 2000, 2), timestamps=range(2, 2001, 2))
    source = connect(kafka.url("a,b"), offsets={"other/0": 7})
    assert [message.topic for message in take(source, 800)] == ["a", "b"] * 400
    offsets = source.offsets()
    assert offsets == {"other/0": 7} | {f"{name}/{n}": 100 for name in "ab" for n in range(4)}
    resumed = connect(kafka.url("a,b"), offsets=offsets)
    assert payloads_of(take(resumed, 1200)) == numbers(800, 2000)


def test_kafka_says_how_to_pass_an_expired_offset(kafka, connect, monkeypatch):
    monkeypatch.setenv("STREAMPROJ_KAFKA_AUTO_OFFSET_RESET", "latest")
    for _ in range(12):
        kafka.publish("plant", [bytes(900_000)], partitions=[0])
    with pytest.raises(InputError, match=r"plant/0.*\?from=earliest"):
        take(connect(kafka.url("plant"), offsets={"plant/0": 1}), 1)
    source = connect(kafka.url("plant?from=earliest"), offsets={"plant/0": 1})
    wait_for(lambda: source.take(100, 0.1) and source.offsets() == {"plant/0": 12})


@pytest.mark.parametrize("topics", ["absent", "plant,absent"])
def test_kafka_names_a_missing_topic(kafka, connect, topics):
    kafka.create("plant")
    with pytest.raises(InputError, match="topic absent"):
        connect(kafka.url(topics))


def test_kafka_picks_up_new_partitions(kafka, connect, monkeypatch):
    kafka.publish("plant", numbers(8))
    with monkeypatch.context() as patch:  # The mock cannot add partitions, so hide some.
        patch.setattr(KafkaSource, "_look", lambda self: [("plant", 0)])
        source = connect(kafka.url("plant"))
        assert payloads_of(take(source, 2)) == [b"0", b"4"]
    assert sorted(payloads_of(take(source, 6))) == numbers(1, 4) + numbers(5, 8)


def test_kafka_reports_a_lost_cluster_and_queues_one_copy(kafka, connect, keep, caplog, request):
    kafka.create("plant")
    source = connect(kafka.url("plant"))
    sink = keep(KafkaSink(Address.parse(kafka.url("plant")), PLAIN))
    request.getfixturevalue("impatient")
    kafka.close()
    wait_for(lambda: source.take(1, 0.05) == [] and "Lost the connection" in caplog.text)
    assert not source.is_connected
    assert not sink.send(numbers(10)) and not sink.send(numbers(15))
    assert len(sink._client) < 25


@pytest.mark.parametrize(
    ("name", "connection", "cause"),
    [
        ("SASL_PASWORD", PLAIN, "sasl.pasword"),
        ("SECURITY_PROTOCOL", PLAIN, "security.protocol"),
        ("SECURITY_PROTOCOL", Connection("ca.pem"), "turns TLS off"),
        ("SSL_KEY_PASSWORD", Connection("absent.pem"), "ssl.ca.location"),
    ],
)
def test_kafka_names_a_bad_property_but_not_its_value(
    kafka, connect, monkeypatch, name, connection, cause
):
    monkeypatch.setenv(f"STREAMPROJ_KAFKA_{name}", PASSWORD)
    with pytest.raises(InputError, match=cause) as caught:
        connect(kafka.url("plant"), connection)
    assert PASSWORD not in str(caught.value)


# The command


class Ingest:
    """`streamproj ingest` in a process of its own."""

    def __init__(self, url, store, log, options):
        self.store, self.log = store, log
        command = [sys.executable, "-m", "streamproj", "ingest", url, store, "--json", *options]
        with log.open("w") as errors:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)

    def wait_for(self, condition):
        wait_for(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.log.read_text()

    def wait_until_logged(self, text):
        self.wait_for(lambda: text in self.log.read_text())

    def wait_until_reading(self):
        self.wait_until_logged("Reading from")

    def wait_for_rows(self, n_rows):
        self.wait_for(lambda: committed_rows(self.store) >= n_rows)

    def finish(self):
        output, _ = self.process.communicate(timeout=90)
        assert self.process.returncode == 0, self.log.read_text()
        return json.loads(output)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.finish()

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


@pytest.fixture
def ingest(tmp_path, store, keep):
    logs = (tmp_path / f"ingest{number}.log" for number in count())
    return lambda url, *options: keep(Ingest(url, store, next(logs), options))


def read_store(store):
    """Return the committed seconds since START, and each column by its name."""
    group, n_rows = zarr.open_group(store, mode="r"), committed_rows(store)
    columns = dict(zip(group["X"].attrs["columns"], group["X"][:n_rows].T, strict=True))
    return (group["time"][:n_rows] - START * 10**9) / 1e9, columns


def whole_rows(n_rows):
    return [b'{"time":%d,"a":%d,"b":%d.5}' % (START + n, n, n % 7) for n in range(n_rows)]


def assert_whole_rows(store, n_rows):
    seconds, columns = read_store(store)
    assert_array_equal(seconds, np.arange(n_rows))
    assert_array_equal(columns["a"], np.arange(n_rows))
    assert_array_equal(columns["b"], np.arange(n_rows) % 7 + 0.5)


def publish_in_order(broker, payloads):
    if isinstance(broker, MockKafka):
        broker.publish("plant", payloads, timestamps=START * 1000 + np.arange(len(payloads)))
    else:
        broker.publish("plant", payloads)


def ingest_with_kills(broker, start, payloads, n_rows, n_kills):
    """Kill runs that are in the midst of a backlog, and let a last one reach n_rows."""
    run = start()
    run.wait_until_reading()  # From now on an MQTT broker keeps messages for the store.
    run.close()
    publish_in_order(broker, payloads)
    rng = np.random.default_rng(0)
    for turn, moment in enumerate(np.sort(rng.integers(0.85 * n_rows, size=n_kills))):
        before, run = committed_rows(run.store), start()
        run.wait_for_rows(min(max(moment, before + 1), n_rows))
        if turn == n_kills // 2 and isinstance(broker, Mosquitto):
            broker.stop()
            broker.start()
            run.wait_until_logged("Connected to")
        time.sleep(rng.uniform(0, 0.1))  # Land anywhere in a batch, not only after a commit.
        run.close()
    run = start()
    run.wait_until_reading()
    run.wait_for_rows(n_rows)
    assert run.stop()["rejects"] == 0


def test_every_row_is_stored_once_despite_kills(broker, ingest, store):
    start = partial(ingest, broker.url("plant"), "--flush-rows", "1200")
    ingest_with_kills(broker, start, whole_rows(100_000), 100_000, n_kills=20)
    assert_whole_rows(store, 100_000)


def test_every_reading_is_aligned_once_despite_kills(broker, ingest, store):
    readings = [
        json.dumps({"time": START + n, "sensor": sensor, "value": value})
        for n in range(3010)  # The last rows stay open for late readings.
        for sensor, value in (("a", n), ("b", n % 7 + 0.5))
    ]
    start = partial(ingest, broker.url("plant"), "--every", "1s", "--flush-rows", "401")
    ingest_with_kills(broker, start, readings, 3000, n_kills=2)
    assert_whole_rows(store, committed_rows(store))


def test_kafka_backlog_with_shared_timestamps_is_stored_in_order(kafka, ingest, store):
    partitions = np.random.default_rng(0).integers(4, size=20_000)
    kafka.publish("plant", whole_rows(20_000), partitions)  # Hundreds in each millisecond.
    run = ingest(kafka.url("plant"), "--flush-rows", "3000", "--stop-when-idle", "200ms")
    assert run.finish()["rejects"] == 0
    assert_whole_rows(store, 20_000)


def test_bare_numbers_are_named_by_their_topics(mosquitto, ingest, store):
    run = ingest(mosquitto.url("plant/#"), "--every", "200ms", "--lateness", "1s")
    run.wait_until_reading()

    def publish_until_stored():
        mosquitto.publish("plant/line1/temp", [b"21.5"])
        mosquitto.publish("plant/flow", [b"3"], qos=0)
        return committed_rows(store) >= 3

    run.wait_for(publish_until_stored)
    run.stop()
    _, columns = read_store(store)
    values = {name: set(column[~np.isnan(column)]) for name, column in columns.items()}
    assert values == {"line1/temp": {21.5}, "flow": {3}}


def test_tls_with_a_client_certificate(tls_broker, ingest, store, tmp_path):
    broker, port = tls_broker
    files = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
    options = [f"--{kind}-file={tmp_path / name}" for kind, name in files.items()]
    run = ingest(f"mqtts://{HOST}:{port}/plant", *options)
    run.wait_until_reading()
    broker.publish("plant", whole_rows(2000))
    run.wait_for_rows(2000)
    assert run.stop()["messages"] == 2000
    assert_whole_rows(store, 2000)


def test_wrong_password_is_named_but_not_shown(guarded_broker, ingest):
    run = ingest(guarded_broker.url("plant").replace("//", f"//ann:not-{PASSWORD}@"))
    assert run.process.wait(90) == 1
    (line,) = run.log.read_text().splitlines()
    assert "Not authorized" in line and PASSWORD not in line


@pytest.mark.parametrize("place", ["url", "environment"])
def test_password_is_not_shown_or_stored(guarded_broker, ingest, store, monkeypatch, place):
    url = guarded_broker.url("plant")
    if place == "url":
        url = url.replace("//", f"//ann:{PASSWORD}@")
    else:
        monkeypatch.setenv("STREAMPROJ_MQTT_USERNAME", "ann")
        monkeypatch.setenv("STREAMPROJ_MQTT_PASSWORD", PASSWORD)
    run = ingest(url)
    run.wait_until_reading()
    guarded_broker.publish("plant", [b"not a row", *whole_rows(10)])
    run.wait_for_rows(10)
    counts = run.stop()
    assert counts["rejects"] == 1 and PASSWORD not in json.dumps(counts)
    for path in (run.log, *filter(Path.is_file, store.rglob("*"))):
        assert PASSWORD.encode() not in path.read_bytes()


def test_predictions_are_published(broker, ingest, make_store, cli, tmp_path):
    X, y = sensors(1000)
    names, model = list("abcdef"), tmp_path / "model"
    cli.text("fit", make_store(X=X, y=y, columns={"X": names}), model, *QUICK_OPTIONS)
    read = broker.listen("scores")
    run = ingest(broker.url("plant"), "--model", model, "--emit", broker.url("scores"))
    run.wait_until_reading()
    rows = [{"time": START + n, **dict(zip(names, X[n], strict=True))} for n in range(200)]
    publish_in_order(broker, [json.dumps(row) for row in rows])
    run.wait_for_rows(200)
    predicted = [json.loads(payload)["prediction"] for payload in read(200)]
    run.stop()
    assert relative_mse(np.array(predicted), y[:200]) < 0.1
