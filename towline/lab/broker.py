"""A Redis for Celery and the work queue: on loopback, with a generated password, and with nothing kept on disk."""

import secrets
from pathlib import Path

import redis

from towline.lab.binaries import binary
from towline.lab.credentials import write_private
from towline.lab.processes import Process, accepts, free_port


class Broker:
    def __init__(self, folder: Path, address: str = "127.0.0.1") -> None:
        self.folder, self.address, self.port = folder, address, free_port(address)
        self.password = secrets.token_hex(24)
        self.url = f"redis://:{self.password}@{address}:{self.port}/0"
        # In a file, since any local user can read a process's arguments.
        write_private(
            folder / "redis.conf", f'bind {address}\nport {self.port}\nrequirepass {self.password}\nsave ""\n'
        )
        self.start()

    def start(self) -> None:
        """Start on the same port as before: empty, unless someone asked it to SAVE."""
        self.process = Process([binary("redis-server"), "redis.conf"], self.folder / "broker.log", {}, self.folder)
        self.process.wait_ready(lambda: accepts(self.address, self.port))

    def stop(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url)

    def flush(self) -> None:
        with self.client() as client:
            client.flushall()
