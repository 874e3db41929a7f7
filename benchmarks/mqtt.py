"""The ingest command beside a paho subscriber that only counts, each draining the same backlog."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import click
import numpy as np
from tabulate import tabulate

from tests.brokers import MOSQUITTO, Mosquitto, committed_rows

CHANNELS, TOPIC = 60, "plant"


def make_payloads(n_messages):
    names = [f"s{number}" for number in range(CHANNELS)]
    rows = np.random.default_rng(0).normal(size=(n_messages, CHANNELS)).round(4).tolist()
    return [
        json.dumps({"time": 1_700_000_000 + second, **dict(zip(names, row, strict=True))})
        for second, row in enumerate(rows)
    ]


def time_paho(broker, payloads):
    broker.subscribe("bare", TOPIC)
    broker.publish(TOPIC, payloads)
    count = 0

    def on_message(client, data, message):
        nonlocal count
        count += 1
        if count == len(payloads):
            client.disconnect()

    with broker.client("bare") as client:
        start = time.perf_counter()
        client.on_message = on_message
        client.loop_forever()
        return time.perf_counter() - start


@contextmanager
def ingesting(broker, store):
    """Start the command, and wait until it is connected."""
    command = [sys.executable, "-m", "streamproj", "ingest", broker.url(TOPIC), store]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            if not any("Reading from" in line for line in process.stderr):
                raise click.ClickException("The ingest command did not start.")
            yield process
        finally:
            process.terminate()


def time_ingest(broker, payloads):
    store = broker.folder / "store.zarr"
    with ingesting(broker, store):
        pass  # Leaves a subscription behind.
    broker.publish(TOPIC, payloads)
    with ingesting(broker, store) as process:
        start = time.perf_counter()
        while committed_rows(store) < len(payloads):
            if process.poll() is not None:
                raise click.ClickException(process.stderr.read())
            time.sleep(0.02)
        return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--messages", default=200_000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(messages, rounds):
    if MOSQUITTO is None:
        raise click.ClickException("This benchmark needs mosquitto.")
    payloads = make_payloads(messages)
    contenders = {"paho, counting only": time_paho, "streamproj ingest": time_ingest}
    rates = dict.fromkeys(contenders, 0)
    for _ in range(rounds):  # Take turns, so that a slow spell of the machine hits both alike.
        for name, drain in contenders.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                closing(Mosquitto(Path(folder) / "broker")) as broker,
            ):
                rates[name] = max(rates[name], messages / drain(broker, payloads))
    bare, _ = rates.values()
    table = [(name, f"{rate:,.0f}", f"{rate / bare:.0%}") for name, rate in rates.items()]
    print(tabulate(table, [f"{CHANNELS} channels, QoS 1", "messages/s", "of paho"], "github"))


if __name__ == "__main__":
    main()
