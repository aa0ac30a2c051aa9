"""Refuses every Python connection but to loopback. It is on the path of each process that tests start."""

import ipaddress
import os
import sys

# Names may be looked up, and so reached, only while a test that downloads models says so.
HUB_VARIABLE = "REGRAFT_TEST_MAY_REACH_HUB"


def refusal(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return None
    host = host.decode() if isinstance(host, bytes) else host or "localhost"
    may_reach_hub = bool(os.environ.get(HUB_VARIABLE))
    try:
        address = ipaddress.ip_address(host)
        allowed = address.is_loopback or (may_reach_hub and not address.is_link_local)
    except ValueError:
        is_hub = f".{host}".endswith((".huggingface.co", ".hf.co"))
        allowed = host == "localhost" or (may_reach_hub and is_hub)
    return None if allowed else f"tests may not connect to {host}"


def _audit(event, arguments):
    if event.startswith("socket.") and (reason := refusal(event, arguments)):
        raise PermissionError(reason)


sys.addaudithook(_audit)
