"""Apache Kafka as local processes, run from its own jars: one KRaft node or several."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from filelock import FileLock

VERSION = "4.4.0"
CACHE = Path.home() / ".cache" / "callgate-tests" / f"kafka-{VERSION}"
ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", VERSION),
    ("org.apache.kafka", "kafka-tools", VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
]
QUICK_START = ("-Xms64m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
FULL_SPEED = ("-Xms1g", "-Xmx1g")

# The pipe on standard input closes when its owner dies, even by SIGKILL, and the nodes and their data go with it.
REAPER = 'read _; kill -9 $(cat "$1"/*/pid); sleep 0.2; rm -rf "$1"'


def can_run():
    return bool(shutil.which("java") and ((CACHE / "lib").is_dir() or shutil.which("mvn")))


def classpath():
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        if not (CACHE / "lib").is_dir():
            needs = "".join(
                f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
                f"<version>{version}</version></dependency>"
                for group, name, version in ARTIFACTS
            )
            (CACHE / "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>callgate</groupId><artifactId>kafka</artifactId>"
                f"<version>1</version><dependencies>{needs}</dependencies></project>"
            )
            fetch = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=partial"]
            subprocess.run(fetch, cwd=CACHE, check=True)
            (CACHE / "partial").rename(CACHE / "lib")
    return str(CACHE / "lib" / "*")


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Node:
    """One broker and controller. Its data outlives `kill`, so `start` brings the same node back."""

    def __init__(self, folder, ports, settings, jvm):
        self.folder, self.ports, self.process = folder, ports, None
        self.address = f"127.0.0.1:{ports['PLAINTEXT']}"
        self.output = folder / "output"
        self._settings = folder / "server.properties"
        self._java = ["java", *jvm, "-cp", classpath()]
        folder.mkdir()
        self._settings.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def format(self, options):
        tool = ["kafka.tools.StorageTool", "format", "-t", "Y2FsbGdhdGUtdGVzdHMtMQ", "-c", self._settings, *options]
        return self._spawn(tool)

    def _spawn(self, arguments):
        with self.output.open("w") as output:
            return subprocess.Popen([*self._java, *arguments], stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def start(self, wait=True):
        self.process = self._spawn(["kafka.Kafka", self._settings])
        (self.folder / "pid").write_text(f"{self.process.pid}\n")
        if wait:
            self.wait()

    def wait(self, timeout=100):
        deadline = time.monotonic() + timeout
        while "Kafka Server started" not in (output := self.output.read_text()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{output[-4000:]}")
            time.sleep(0.1)

    def kill(self):
        if self.process:
            (self.folder / "pid").unlink()
            self.process.kill()
            self.process.wait()
            self.process = None

    def pause(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def resume(self):
        os.kill(self.process.pid, signal.SIGCONT)


class LocalCluster:
    """`with LocalCluster(3) as cluster:` gives `cluster.address` and `cluster.nodes`, whose ids count from 0.

    `listeners` adds named listeners with their security protocols; `node.ports` has the port of each.
    Benchmarks pass `jvm=FULL_SPEED`.
    """

    def __init__(self, nodes=1, settings=None, *, listeners=None, port=None, jvm=QUICK_START, format_options=()):
        self._count, self._settings, self._port, self._jvm = nodes, settings or {}, port, jvm
        self._listeners = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._format_options = format_options
        self._reaper = None
        self.nodes = []

    @property
    def address(self):
        return ",".join(node.address for node in self.nodes)

    def _node_settings(self, number, ports, folder):
        urls = {name: f"{name}://127.0.0.1:{port}" for name, port in ports[number].items()}
        replicas = min(3, self._count)
        return {
            "process.roles": "broker,controller",
            "node.id": number,
            "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{p['CONTROLLER']}" for n, p in enumerate(ports)),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(urls.values()),
            "advertised.listeners": ",".join(urls.values()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in self._listeners.items()),
            "log.dirs": folder / "data",
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.index.size.max.bytes": 1 << 20,
            "log.segment.delete.delay.ms": 1000,
            **self._settings,
        }

    def start(self):
        root = Path(tempfile.mkdtemp(prefix="callgate-kafka-"))
        self._reaper = subprocess.Popen(
            ["sh", "-c", REAPER, "reaper", root],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            free = iter(free_ports(self._count * len(self._listeners)))
            ports = [{name: next(free) for name in self._listeners} for _ in range(self._count)]
            if self._port:
                ports[0]["PLAINTEXT"] = self._port
            for number in range(self._count):
                folder = root / str(number)
                self.nodes.append(Node(folder, ports[number], self._node_settings(number, ports, folder), self._jvm))
            for node, formatting in [(node, node.format(self._format_options)) for node in self.nodes]:
                if formatting.wait():
                    raise RuntimeError(f"Kafka could not format its storage:\n{node.output.read_text()[-4000:]}")
                node.start(wait=False)
            for node in self.nodes:
                node.wait()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        while self.nodes:
            self.nodes.pop().kill()
        if self._reaper:
            # A line, since a forked child may still hold the pipe open.
            self._reaper.communicate(b"\n")
            self._reaper = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
