"""Binds the aggregator's port, and says why when it cannot."""

import ipaddress
import socket

import grpc

from nodemend.errors import NodemendError
from nodemend.values import Address


def require_allowed(address: Address, *, insecure: bool) -> None:
    if not insecure and not all(ipaddress.ip_address(host).is_loopback for _, host in _resolve(address)):
        raise NodemendError(
            f"{address} is not a loopback address, and there is no TLS: anyone who reaches it could report or clear "
            "any node's faults. Pass --insecure to accept that"
        )


def bind(server: grpc.aio.Server, address: Address) -> Address:
    """The address that it listens on, which differs when the port asked for is 0."""
    try:
        return address.with_port(server.add_insecure_port(address))
    except RuntimeError:
        raise NodemendError(f"cannot listen on {address}: {_why_not(address)}") from None


def _why_not(address: Address) -> str:
    """gRPC does not tell, so ask the kernel."""
    family, host = _resolve(address)[0]
    try:
        socket.create_server((host, address.port), family=family).close()
    except OSError as error:
        return str(error.strerror).partition(" (")[0]
    return "gRPC could not bind it"


def _resolve(address: Address) -> list[tuple[socket.AddressFamily, str]]:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise NodemendError(f"cannot listen on {address}: {address.host} is not a known host") from None
    return [(family, str(where[0])) for family, _, _, _, where in found]
