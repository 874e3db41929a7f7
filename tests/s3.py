"""An S3 server on loopback: seaweedfs, with one bucket and test keys."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

HOST, BUCKET = "127.0.0.1", "plant"
KEY, SECRET = "streamproj-test-key", "streamproj-test-secret"
WEED = shutil.which("weed")


class Seaweed:
    """`environment` holds the variables that a process needs to reach the server."""

    def __init__(self, folder):
        self.folder, self._claims = folder, ExitStack()
        ports = {name: self.claim_port() for name in ("master.", "volume.", "filer.", "s3.")}
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{ports['s3.']}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(WEED, "server", "-s3", f"-ip={HOST}", f"-ip.bind={HOST}", f"-dir={folder}"),
            *(f"-{name}port={port}" for name, port in ports.items()),
            *(f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-master.telemetry=false"),
        ]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def url(self, name):
        return f"s3://{BUCKET}/{name}"

    def client(self):
        """Plain obstore on the bucket, as another program would use it."""
        return S3Store(
            BUCKET,
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def keys(self, prefix=None):
        return sorted(item["path"] for item in self.client().list(prefix).collect())

    @contextmanager
    def in_environment(self):
        """Make this server the only one that this process and its children know of."""
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        with mock.patch.dict(os.environ, others | self.environment, clear=True):
            yield self

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.kill()  # A clean stop can take half a minute.
        self.process.wait()
        self._claims.close()

    def claim_port(self):
        """The server also uses port + 10000. Holding port - 10000 keeps other test runs off both.

        All three are below the range from which the system hands out ports.
        """
        while True:
            port, claim = random.SystemRandom().randrange(12_000, 22_000), socket.socket()
            try:
                self._claims.enter_context(claim).bind((HOST, port - 10_000))
                for used in (port, port + 10_000):
                    socket.create_server((HOST, used)).close()
            except OSError:
                continue
            return port

    def _wait_until_ready(self):
        """Conditional puts are the last thing to work. An admin's first put makes the bucket."""
        client, deadline = self.client(), time.monotonic() + 120
        while True:
            try:
                client.put("ready", b"ready", mode="create")
            except AlreadyExistsError:
                return client.delete("ready")
            except (BaseError, OSError):
                is_starting = self.process.poll() is None and time.monotonic() < deadline
                assert is_starting, (self.folder / "log").read_text()[-3000:]
                time.sleep(0.2)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """One server for each test process. From then on, the environment points at it."""
    if not WEED:
        pytest.skip("seaweedfs (weed) is not on PATH.")
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    try:
        with server.in_environment():
            yield server
    finally:
        server.stop()
