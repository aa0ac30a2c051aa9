"""A proxy on loopback that stands before any store or site, and breaks what it is told to."""

import contextlib
import http.client
import http.server
import time

from support.servers import Site

# How long a "slow-cut" transfer runs before it breaks. Tests set REGRAFT_RETRY_SECONDS below it.
SLOW_SECONDS = 0.3


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # boto3 waits for "100 Continue"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        site, size = self.server, int(self.headers.get("Content-Length", 0))
        site.seen.append(self)
        self.close_connection = True
        fault = site.faults[self.command].pop(0) if site.faults[self.command] and site.aims_at(self) else None
        if fault == "slow-cut" and size:
            self.rfile.read(size // 2)
            return time.sleep(SLOW_SECONDS)
        body = self.rfile.read(size)
        if isinstance(fault, int):
            return self.send_error(fault)
        headers = {name: value for name, value in self.headers.items() if name not in site.dropped_headers}
        with contextlib.closing(
            http.client.HTTPConnection(site.upstream.removeprefix("http://"))
        ) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            content = response.read()
        if fault == "lose-response":
            return None
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "slow-cut" else content)
        if fault == "slow-cut":
            site.after_cut()
            time.sleep(SLOW_SECONDS)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Relay(Site):
    """`faults[method]` lists what the next requests get: a status, "slow-cut", "lose-response" or None.

    Only requests that `aims_at` accepts get one. `seen` has every request.
    """

    def __init__(self, upstream, dropped_headers=()):
        super().__init__(_Handler)
        self.upstream, self.dropped_headers, self.seen = upstream, dropped_headers, []
        self.aims_at, self.after_cut = lambda request: True, lambda: None
