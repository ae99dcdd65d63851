"""Which hosts are not on the public internet. The tables are fixed: `ipaddress.is_private` changes between Pythons."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote

from callgate.inspection.text_search import INVISIBLE, compiled

LONGEST_HOST = 1024

_RANGES = [
    (network.version, int(network.network_address), int(network.broadcast_address), kind)
    for kind, blocks in (
        ("metadata", "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254"),
        ("loopback", "127.0.0.0/8 ::1"),
        ("unspecified", "0.0.0.0/8 ::"),
        ("private", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10 64:ff9b:1::/48"),
        ("link-local", "169.254.0.0/16 fe80::/10"),
        ("cgnat", "100.64.0.0/10"),
        ("reserved", "192.0.0.0/24 198.18.0.0/15 224.0.0.0/3 ff00::/8"),
    )
    for network in map(ip_network, blocks.split())
]
# The upper 96 bits of IPv6 addresses that end in an IPv4 one: compatible, mapped, translated and NAT64.
_CARRY_IPV4 = {int(IPv6Address(prefix)) >> 32 for prefix in ("::", "::ffff:0:0", "::ffff:0:0:0", "64:ff9b::")}

# Each name covers its subdomains.
_NAMES = {
    name: kind
    for kind, names in (
        ("metadata", "metadata.google.internal metadata.goog metadata instance-data metadata.tencentyun.com"),
        ("loopback", "localhost localhost.localdomain localhost4 localhost6 ip6-localhost ip6-loopback"),
        ("loopback", "localtest.me lvh.me vcap.me lacolhost.com localho.st localhost.direct local.gd fuf.me"),
        ("private", "internal local localdomain lan intranet corp home.arpa svc kubernetes.default"),
        ("rebinding", "nip.io sslip.io xip.io traefik.me rbndr.us 1u.ms rebind.network rebind.it backname.io"),
    )
    for name in names.split()
}
NAME_ENDINGS = "|".join(re.escape(name) for name in _NAMES)


def normalise(host: str) -> str:
    """The host as a client would resolve it: decoded, lower case, with an address in its usual form."""
    from ada_url import parse_url

    if host.startswith("["):
        host = "[" + host[1:].partition("]")[0].partition("%")[0] + "]"
    host = compiled(f"[{INVISIBLE}]+").sub("", unquote(host)).partition("\0")[0]
    host = compiled(r"(?<![^.])(0[xX]?)0+").sub(r"\1", host)
    if len(host) <= LONGEST_HOST and not compiled(r"[/\\?#@]").search(host):
        try:
            host = parse_url(f"http://{host.rstrip('.')}/", ("hostname",))["hostname"]
        except ValueError:  # more lenient clients may still resolve it
            host = host.lower()
    return host.strip("[]").rstrip(".")


def kind_of(host: str) -> str | None:
    """Why a normalised host is not public, or None."""
    if ":" in host or host[-1:].isdigit():
        try:
            return _address_kind(ip_address(host))
        except ValueError:
            pass
    labels = host.rsplit(".", 3)
    return next((_NAMES[name] for size in (3, 2, 1) if (name := ".".join(labels[-size:])) in _NAMES), None)


def _address_kind(address: IPv4Address | IPv6Address) -> str | None:
    number = int(address)
    for version, first, last, kind in _RANGES:
        if first <= number <= last and version == address.version:
            return kind
    if isinstance(address, IPv4Address):
        return None
    if number >> 32 in _CARRY_IPV4 or (number >> 32) & 0xFCFFFFFF == 0x5EFE:  # the second is ISATAP
        return _address_kind(IPv4Address(number & 0xFFFFFFFF))
    inner = address.sixtofour or (address.teredo and address.teredo[1])
    return _address_kind(inner) if inner else None
