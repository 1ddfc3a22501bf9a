"""Which addresses may be used, and how. A worker runs the code that it is sent, hence the rules.

Nothing here opens a socket or looks a name up, so a refused address is never contacted.
"""

import ipaddress
import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tensorc import ArgumentError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 9190
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?(\[[\w:.%]+\]|[\w.-]+)(?::(\d+))?")


@dataclass(frozen=True)
class Access:
    """Mutual TLS with the certificates in a folder, or else whether other machines are allowed."""

    certs: Path | None = None
    insecure: bool = False

    @staticmethod
    def of(certs: str | os.PathLike[str] | None, insecure: bool) -> "Access":
        folder = certs or os.environ.get("AUTOTUNE_CERTS")
        return Access(Path(folder).expanduser() if folder else None, insecure)

    def to_connect(self, address: str) -> str:
        """Dask's form of a user's `[tcp://|tls://]HOST[:PORT]`."""
        if not (match := _ADDRESS.fullmatch(address)):
            raise ArgumentError(f"can't read the address {address!r}; write HOST:PORT")
        scheme, host, port = match.groups()
        if scheme == "tls" and not self.certs:
            raise ArgumentError(f"{address} needs certificates: give --certs DIR")
        if scheme == "tcp" and self.certs:
            raise ArgumentError(
                f"{address} has no TLS, but there are certificates, in {self.certs}: "
                "write tls://, or drop --certs and $AUTOTUNE_CERTS"
            )
        return self._checked(host, int(port or DEFAULT_PORT), "connect to")

    def to_listen(self, host: str, port: int) -> str:
        return self._checked(host, port, "listen on")

    def _checked(self, host: str, port: int, verb: str) -> str:
        host = LOOPBACK if host == "localhost" else host.strip("[]")
        number = _as_number(host)
        if not 0 <= port < 1 << 16:
            raise ArgumentError(f"a port is from 0 to 65535, not {port}")
        if not (self.certs or self.insecure or (number and number.is_loopback)):
            raise ArgumentError(
                f"won't {verb} {host} without TLS, as a worker runs the code that it is sent: "
                "make certificates with `autotune certs DIR` and give --certs DIR, "
                "or give --insecure on a network that you trust"
            )
        # Dask would pick the address to advertise by its route to a public host.
        if not host or (number and number.is_unspecified):
            raise ArgumentError(f"can't {verb} {host!r}: give the name or address of one interface")
        host = str(number or host)
        return f"{'tls' if self.certs else 'tcp'}://{f'[{host}]' if ':' in host else host}:{port}"


def _as_number(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    with suppress(OSError, ValueError):  # short forms such as "0"
        return ipaddress.ip_address(socket.inet_aton(host))
    return None
