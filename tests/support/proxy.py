"""A proxy that records, delays and spoils HTTP requests, and a server of files.

Both listen on loopback. They need only the standard library.
"""

from __future__ import annotations

import fcntl
import http.client
import http.server
import json
import os
import re
import select
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness import PATIENCE, wait_until

PIECE = 1 << 20
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


@dataclass
class Record:
    """One request. The names of headers are in lower case, and `path` includes the query."""

    method: str
    path: str
    headers: dict[str, str]
    status: int | None = None  # None if nobody answered.
    uploaded: int = 0  # Bytes of the request's body.
    downloaded: int = 0  # Bytes of the answer's.
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None


class Request(Record):
    """What a hook gets. The request passes, with `headers` as they then are, unless told otherwise.

    A header that the client signed can be changed only if Store.sign() is called afterwards.
    """

    def __init__(self, client, line, headers):
        super().__init__(*line.split()[:2], headers)
        self.number = 0  # From 1, since the last take().
        self._client = client
        self._awaits_continue = headers.get("expect", "").lower() == "100-continue"
        self._body = self._answer = self._after = self._cut = None
        self._reset = self._lost = self._held = False
        self._released = threading.Event()

    def answer(self, status, code=None, headers=None, message="The proxy refused.", body=b""):
        """Answers in the store's place, with S3's error `code` or else with `body`."""
        if code:
            error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
            body = f'<?xml version="1.0" encoding="UTF-8"?>\n{error}'.encode()
            headers = {"Content-Type": "application/xml", **(headers or {})}
        self._answer = status, headers or {}, body

    def reset(self):
        """Resets the connection. The store sees nothing."""
        self._reset = True

    def lose_answer(self):
        """Resets the connection once the store has answered."""
        self._lost = True

    def cut(self, size):
        """Closes the connection after `size` bytes of the answer's body, if that has more."""
        self._cut = size

    def after(self, callback):
        """Calls callback(request) once the store has answered, before the client hears of it."""
        self._after = callback

    def body(self):
        """Reads the body, as framed. The store then gets all of it even if the client dies."""
        if self._body is None:
            if self._awaits_continue:
                self._client.socket.sendall(CONTINUE)
                self._awaits_continue = False
            body = bytearray()
            self._upload(body)
            self._body = bytes(body)
        return self._body

    def hold(self):
        """Waits to be released. Call it in the hook, or in after()'s callback."""
        if self.status is None:
            self.body()
        self._held = True
        self._released.wait()

    def release(self):
        self._held = False
        self._released.set()

    def _upload(self, to):
        for size in self._client.move_body(self.headers, to, 0):
            self.uploaded += size


class Wire:
    """One end of a connection, and what has been read from it ahead of need."""

    def __init__(self, connected):
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self._ahead, self._pipe = connected, b"", os.pipe()
        with suppress(PermissionError):  # A user may have only so many large pipes.
            fcntl.fcntl(self._pipe[0], fcntl.F_SETPIPE_SZ, PIECE)

    def close(self):
        self.socket.close()
        for end in self._pipe:
            os.close(end)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def finish(self):
        """Ends the connection gently. Closing it with bytes unread would reset it."""
        self.socket.shutdown(socket.SHUT_WR)
        while self.socket.recv(PIECE):
            pass

    def is_stale(self):
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def until(self, mark):
        while mark not in self._ahead:
            if not (more := self.socket.recv(16384)):
                raise EOFError
            self._ahead += more
        text, _, self._ahead = self._ahead.partition(mark)
        return text + mark

    def head(self):
        """The head of a message as it came, its first line, and its headers."""
        raw = self.until(b"\r\n\r\n")
        line, *rest = raw[:-4].decode("latin-1").split("\r\n")
        headers = {}
        for name, _, value in (each.partition(":") for each in rest):
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        return raw, line, headers

    def _move(self, count, to):
        while count:
            data = b""
            if self._ahead:
                data, self._ahead = self._ahead[:count], self._ahead[count:]
                size = len(data)
            elif isinstance(to, bytearray):
                size = len(data := self.socket.recv(min(count, PIECE)))
            else:
                size = os.splice(self.socket.fileno(), self._pipe[1], min(count, PIECE))
            if not size:
                raise EOFError
            yield size  # First, so that whatever has arrived has also been counted.
            count -= size
            if data:
                send(to, data)
            while size and not data:
                size -= os.splice(self._pipe[0], to.fileno(), size)

    def move_body(self, headers, to, unstated, limit=None):
        """Moves a body to a socket or a bytearray, and yields the size of each piece.

        `unstated` is its length if the headers give none. Raises EOFError beyond `limit` bytes.
        """
        room = sys.maxsize if limit is None else limit
        chunked = "chunked" in headers.get("transfer-encoding", "").lower()
        size = int(headers.get("content-length", unstated))
        while True:
            if chunked:
                send(to, line := self.until(b"\r\n"))
                size = int(line.partition(b";")[0], 16)
            yield from self._move(min(size, room), to)
            room -= size
            if room < 0:
                raise EOFError
            while chunked and line != b"\r\n":  # The end of a chunk, or the trailers.
                send(to, line := self.until(b"\r\n"))
            if not chunked or not size:
                return


def send(to, data):
    (to.extend if isinstance(to, bytearray) else to.sendall)(data)


def head_bytes(line, headers):
    lines = [line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


class Server(socketserver.ThreadingTCPServer):
    """A context manager that serves at `endpoint`, with a thread for each connection."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, handler, scheme="http"):
        super().__init__(("127.0.0.1", 0), handler)
        self.endpoint = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.requests = []
        self._connections, self._errors = set(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, kind, error, traceback):
        self.shutdown()
        self.server_close()
        self.drop_connections()
        if self._errors and kind is None:
            raise self._errors[0]

    def drop_connections(self):
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request, client_address):
        self._connections.add(request)
        try:
            super().finish_request(request, client_address)
        except (ConnectionError, EOFError, ssl.SSLError):
            pass
        finally:
            self._connections.discard(request)

    def handle_error(self, request, client_address):
        self._errors.append(sys.exc_info()[1])


class Relay(socketserver.BaseRequestHandler):
    """Serves one connection of a client, over one of its own to the store."""

    def handle(self):
        self.store = None
        with closing(Wire(self.request)) as self.client:
            try:
                while self.exchange():
                    pass
            finally:
                if self.store:
                    self.store.close()
            with suppress(OSError):
                self.client.finish()

    def exchange(self):
        """Serves one request, and tells whether the connection can take another."""
        request = Request(self.client, *self.client.head()[1:])
        with self.server.lock:
            self.server.requests.append(request)
            request.number = len(self.server.requests)
            self.server.under_way[self] = request
        try:
            time.sleep(self.server.delay)
            if hook := self.server.hook:
                hook(request)
            if request._reset:
                self.client.reset()
                return False
            return self.answer(request) if request._answer else self.forward(request)
        except EOFError:
            return False
        finally:
            del self.server.under_way[self]
            request.ended = time.monotonic()

    def answer(self, request):
        status, headers, body = request._answer
        headers = {"Content-Length": len(body), **headers}
        if request._awaits_continue:
            headers["Connection"] = "close"
        else:
            request.body()
        if request.method == "HEAD" or status in (204, 304):
            body = b""
        request.status, request.downloaded = status, len(body)
        line = f"HTTP/1.1 {status} {http.client.responses.get(status, 'Unknown')}"
        self.client.socket.sendall(head_bytes(line, headers) + body)
        return not request._awaits_continue

    def connect(self):
        if self.store and self.store.is_stale():
            self.store.close()
            self.store = None
        self.store = self.store or Wire(socket.create_connection(self.server.store_address))

    def ask(self, request):
        """Returns the head of the store's answer, and whether the store took the whole request."""
        line = f"{request.method} {request.path} HTTP/1.1"
        self.store.socket.sendall(head_bytes(line, request.headers))
        if request._awaits_continue and "expect" in request.headers:
            head = self.store.head()
            if head[1].split()[1] != "100":
                return head, request.headers.get("content-length") == "0"
        if request._awaits_continue:
            self.client.socket.sendall(CONTINUE)
        whole = True
        try:
            if request._body is None:
                request._upload(self.store.socket)
            else:
                self.store.socket.sendall(request._body)
        except ConnectionError:  # A store that refuses may answer and hang up without reading.
            whole = False
            with suppress(OSError):
                self.store.socket.shutdown(socket.SHUT_WR)
        while (head := self.store.head())[1].split()[1] == "100":
            pass
        return head, whole

    def forward(self, request):
        self.connect()
        (raw, line, headers), whole = self.ask(request)
        request.status = int(line.split()[1])
        if request._after:
            request._after(request)
        if request._lost:
            self.client.reset()
            return False
        self.client.socket.sendall(raw)
        if request.method != "HEAD" and request.status not in (204, 304):
            for size in self.store.move_body(headers, self.request, sys.maxsize, request._cut):
                request.downloaded += size
        return whole and headers.get("connection", "").lower() != "close"


class Proxy(Server):
    """Passes requests to the store at the endpoint `store`, each after `delay` seconds.

    `hook`, if set, is called with each Request before it is passed on, in the connection's thread.
    What it raises is raised again when the context ends. `requests` lists them as they arrive.
    """

    def __init__(self, store, delay=0.0, hook=None):
        super().__init__(Relay)
        self.store_address = urlsplit(store).hostname, urlsplit(store).port
        self.delay, self.hook = delay, hook
        self.lock, self.under_way = threading.Lock(), {}

    def __exit__(self, *exception):
        for request in self.held():
            request.reset()
        self.release()
        super().__exit__(*exception)

    def held(self):
        return [request for request in list(self.under_way.values()) if request._held]

    def release(self):
        for request in self.held():
            request.release()

    def take(self):
        """The requests since the last call, once each has ended or is held."""
        with self.lock:
            taken, self.requests = self.requests, []
        wait_until(lambda: all(each.ended or each._held for each in taken), "requests to end")
        return taken


class ProxyProcess:
    """A Proxy with no hook, in a process of its own so that it never waits for this one's GIL."""

    def __init__(self, store, delay=0.0):
        self._process = subprocess.Popen(
            [sys.executable, __file__, store, str(delay)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.endpoint = self._process.stdout.readline().strip()
        assert self.endpoint, "the proxy did not start"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=PATIENCE)

    def take(self):
        """The Records since the last call, once they have ended."""
        print(file=self._process.stdin, flush=True)
        return [Record(**fields) for fields in json.loads(self._process.stdout.readline())]


class FileHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        asked = {name.lower(): value for name, value in self.headers.items()}
        record = Record(self.command, self.path, asked)
        record.status, headers, body = self.choose(asked)
        if record.status != 304:
            headers["Content-Length"] = len(body)
        body = b"" if self.command == "HEAD" else body
        record.downloaded = len(body)
        self.server.requests.append(record)
        self.send_response(record.status)
        for name, value in (headers | self.server.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def choose(self, asked):
        """The status, headers and body of the answer."""
        if self.server.redirect:
            return 302, {"Location": self.server.redirect + self.path}, b""
        path = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if ".." in path.parts or not path.is_file():
            return 404, {}, b""
        with path.open("rb") as file:
            stat = os.fstat(file.fileno())
            size, tag = stat.st_size, f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}-{stat.st_size:x}"'
            headers = {"ETag": tag, "Last-Modified": self.date_time_string(stat.st_mtime)}
            if asked.get("if-match", tag) not in (tag, "*"):
                return 412, headers, b""
            if asked.get("if-none-match") in (tag, "*"):
                return 304, headers, b""
            if self.server.ignore_ranges:
                return 200, headers, file.read()
            headers["Accept-Ranges"] = "bytes"
            wanted = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", asked.get("range", ""))
            if not wanted or asked.get("if-range", tag) not in (tag, headers["Last-Modified"]):
                return 200, headers, file.read()
            first = int(wanted[1]) if wanted[1] else max(size - int(wanted[3]), 0)
            last = min(int(wanted[2] or size), size - 1)
            if first > last:
                return 416, headers | {"Content-Range": f"bytes */{size}"}, b""
            file.seek(first)
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
            return 206, headers, file.read(last + 1 - first)


class FileServer(Server):
    """Serves the files of `folder`, and lists a Record of each request in `requests`.

    With `tls`, a client must trust the file `certificate`, which is good for 127.0.0.1.
    """

    def __init__(self, folder, tls=False):
        super().__init__(FileHandler, "https" if tls else "http")
        self.folder = Path(folder).resolve()
        self.ignore_ranges = False
        self.redirect = None  # The endpoint to which every request is sent on.
        self.headers = {}  # These are added to every answer. None removes one, such as "ETag".
        self.certificate = self._context = None
        if tls:
            descriptor, self.certificate = tempfile.mkstemp(".pem")
            os.close(descriptor)
            self._context = certify(self.certificate)

    def __exit__(self, *exception):
        if self.certificate:
            os.unlink(self.certificate)
        super().__exit__(*exception)

    def get_request(self):
        connection, address = super().get_request()
        if self._context:  # The handshake comes with the first read, in the connection's thread.
            connection = self._context.wrap_socket(connection, True, do_handshake_on_connect=False)
        return connection, address


def certify(certificate):
    """Writes a new self-signed certificate, and returns the context that serves with it."""
    command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as key:
        files = "-keyout", key.name, "-out", certificate
        subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
        context.load_cert_chain(certificate, key.name)
    return context


if __name__ == "__main__":  # The other end of a ProxyProcess.
    with Proxy(sys.argv[1], float(sys.argv[2])) as proxy:
        print(proxy.endpoint, flush=True)
        for _ in sys.stdin:
            print(json.dumps([asdict(request) for request in proxy.take()]), flush=True)
