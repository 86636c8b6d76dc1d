"""Loopback addresses for nodes and pods, from a block that no other lab on this machine uses."""

import itertools
import secrets
import socket

from towline.lab.errors import LabError

_CLAIM_PORT = 19999


class Addresses:
    """Claims 127.N.0.0/16 by holding a socket in it, which works across users and ends with this process."""

    def __init__(self) -> None:
        self._claim = socket.socket(type=socket.SOCK_DGRAM)
        self._counter = itertools.count()
        first = secrets.randbelow(250)
        for offset in range(250):
            self._block = 2 + (first + offset) % 250
            try:
                self._claim.bind((f"127.{self._block}.0.1", _CLAIM_PORT))
            except OSError:
                continue
            return
        raise LabError("Found no free block of loopback addresses. The lab needs Linux, where all of 127/8 is local.")

    def take(self) -> str:
        """An address that comes round again only after some 64,000 others."""
        high, low = divmod(next(self._counter) % (254 * 254), 254)
        return f"127.{self._block}.{high + 1}.{low + 1}"
