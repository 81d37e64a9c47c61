"""The names and addresses of nodes, and the resolver that knows nothing else."""

import ipaddress
import socket
from typing import Any

from lzreplay.errors import ReplayUsageError

# The node of all code that is in no spawned process.
SCENARIO = "scenario"
ANY, LOOPBACK = "0.0.0.0", "127.0.0.1"

# Set aside for tests (RFC 2544), so unlikely to be in anybody's configuration.
_FIRST_ADDRESS = ipaddress.IPv4Address("198.18.0.1")
_IN_IPV6 = {ANY: "::", LOOPBACK: "::1"}
_PROTOCOLS = {socket.SOCK_STREAM: socket.IPPROTO_TCP, socket.SOCK_DGRAM: socket.IPPROTO_UDP}


class Hosts:
    """Each node has one IPv4 address. An IPv6 socket sees the same addresses, in IPv6's spelling."""

    def __init__(self) -> None:
        self._names = [SCENARIO]
        self._addresses: dict[str, str] = {}

    def add(self, node: str) -> None:
        if node not in self._names:
            self._names.append(node)

    def address_of(self, node: str) -> str:
        """A node that is named like an address has that address."""
        if node not in self._addresses:
            address = parse_address(node) or str(_FIRST_ADDRESS + self._names.index(node))
            if address in self._addresses.values():
                raise ReplayUsageError(f"node {node!r} would share the address {address}: rename it")
            self._addresses[node] = address
        return self._addresses[node]

    def node_at(self, address: str, asker: str) -> str | None:
        if address == ANY or is_loopback(address):
            return asker
        return next((node for node in self._names if self.address_of(node) == address), None)

    def resolve(self, host: str | bytes) -> str:
        name = host.decode("idna") if isinstance(host, bytes) else host
        if address := parse_address(name or ANY):
            return address
        for node in sorted(self._names, key=lambda node: node != name):
            if node.lower() == name.lower().removesuffix("."):
                return self.address_of(node)
        if name.lower().removesuffix(".") == "localhost":
            return LOOPBACK
        raise socket.gaierror(socket.EAI_NONAME, f"Name or service not known: no node is named {name!r}")

    def name_of(self, address: str) -> str | None:
        return "localhost" if is_loopback(address) else self.node_at(address, "") or None

    def getaddrinfo(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> list[tuple[Any, ...]]:
        literal = host.decode("idna") if isinstance(host, bytes) else host
        if literal is None:
            address = ANY if flags & socket.AI_PASSIVE else LOOPBACK
        elif flags & socket.AI_NUMERICHOST and not parse_address(literal):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        else:
            address = self.resolve(literal)
        family = socket.AddressFamily(
            family or (socket.AF_INET6 if ":" in (literal or "") else socket.AF_INET)
        )
        canonical = (literal or "") if flags & socket.AI_CANONNAME else ""
        return [
            (family, kind, protocol, canonical, spell(family, address, _port_number(port)))
            for kind, protocol in _PROTOCOLS.items()
            if type in (0, kind) and proto in (0, protocol)
        ]

    def getnameinfo(self, address: tuple[Any, ...], flags: int = 0) -> tuple[str, str]:
        name = None if flags & socket.NI_NUMERICHOST else self.name_of(self.resolve(address[0]))
        return name or address[0], str(address[1])

    def gethostbyaddr(self, host: str) -> tuple[str, list[str], list[str]]:
        address = self.resolve(host)
        if (name := self.name_of(address)) is None:
            raise socket.herror(1, "Unknown host")
        return name, [], [address]


def parse_address(text: str) -> str | None:
    """The IPv4 address that `text` spells in either family. Other IPv6 addresses stay as they are."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv4Address):
        return str(address)
    if address.ipv4_mapped:
        return str(address.ipv4_mapped)
    return ANY if address.is_unspecified else LOOPBACK if address.is_loopback else str(address)


def is_loopback(address: str) -> bool:
    return address.startswith("127.")


def spell(family: int, address: str, port: int) -> tuple[Any, ...]:
    """The address as a socket of this family gives it."""
    if family == socket.AF_INET:
        return address, port
    return _IN_IPV6.get(address, address if ":" in address else f"::ffff:{address}"), port, 0, 0


def _port_number(port: int | str | bytes | None) -> int:
    text = port.decode() if isinstance(port, bytes) else str(port or 0)
    try:
        return int(text) if text.isdecimal() else socket.getservbyname(text)
    except OSError:
        raise socket.gaierror(socket.EAI_SERVICE, "Servname not supported for ai_socktype") from None
