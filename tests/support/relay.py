"""A link to Kafka that a test can cut. It works with any plaintext broker on loopback."""

import contextlib
import socket
import struct
import threading


class Relay:
    """`with Relay(address) as relay:` and give a client `relay.address`. Name every node of a cluster.

    A client goes wherever a broker says that the leader is, so the ports in the answers are swapped for the relay's.
    """

    def __init__(self, address):
        targets = [(host, int(port)) for host, port in (part.split(":") for part in address.split(","))]
        self._servers = {target: socket.create_server(("127.0.0.1", 0)) for target in targets}
        ports = {target: server.getsockname()[1] for target, server in self._servers.items()}
        self._swaps = {_on_wire(*target): _on_wire(target[0], port) for target, port in ports.items()}
        self.address = ",".join(f"127.0.0.1:{port}" for port in ports.values())
        self.connections = self.requests = 0
        self._links, self._lock = set(), threading.Lock()
        self._up, self._deaf = True, False

    def cut(self):
        """Drop every connection, and each new one until `restore`."""
        with self._lock:
            self._up = False
            for end in self._links:
                _hang_up(end)

    def lose_answers(self):
        """Requests still reach the broker, and the client hears nothing."""
        self._deaf = True

    def restore(self):
        if self._deaf:
            self.cut()  # a connection that has missed an answer is out of step
        self._up, self._deaf = True, False

    def __enter__(self):
        for target, server in self._servers.items():
            _spawn(self._accept, server, target)
        return self

    def __exit__(self, *_):
        self.cut()
        for server in self._servers.values():
            _hang_up(server)
            server.close()

    def _accept(self, server, target):
        with contextlib.suppress(OSError):
            while True:
                _spawn(self._serve, server.accept()[0], target)

    def _serve(self, client, target):
        with contextlib.suppress(OSError), client, socket.create_connection(target) as broker:
            with self._lock:
                if not self._up:
                    return
                self._links.add(client)
                self.connections += 1
            answers = _spawn(self._forward, broker, client, self._answer)
            self._forward(client, broker, self._request)
            answers.join()
            with self._lock:
                self._links.remove(client)

    def _forward(self, source, sink, change):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while size := stream.read(4):
                sink.sendall(change(size + stream.read(int.from_bytes(size))))
        _hang_up(sink)
        _hang_up(source)

    def _request(self, frame):
        self.requests += 1
        return frame

    def _answer(self, frame):
        for real, ours in self._swaps.items():
            frame = frame.replace(real, ours)
        return b"" if self._deaf else frame


def _on_wire(host, port):
    return host.encode() + struct.pack(">i", port)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _spawn(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
