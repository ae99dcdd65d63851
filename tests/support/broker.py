"""The one real broker of a test run. `python -m tests.support.broker` starts one by hand and prints its address."""

import argparse
import contextlib
import os
import signal
import sys
import uuid

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from filelock import FileLock

from tests.support.cluster import FULL_SPEED, QUICK_START, LocalCluster, can_run


def new_prefix():
    return f"test-{uuid.uuid4().hex[:12]}"


@contextlib.asynccontextmanager
async def admin_client(broker):
    """For tests that change or damage topics behind callgate's back."""
    admin = AIOKafkaAdminClient(**broker.options())
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need_local_kafka():
    """For tests that start a cluster of their own."""
    if not can_run():
        unavailable("this test starts its own Kafka, which needs Java 17 and Maven")


def docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=3)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextlib.contextmanager
def started():
    if docker_answers():
        from testcontainers.community.kafka import KafkaContainer

        with KafkaContainer().with_kraft() as container:
            yield container.get_bootstrap_server()
    elif can_run():
        with LocalCluster() as cluster:
            yield cluster.address
    else:
        unavailable("no Kafka: set CALLGATE_TEST_BROKER, start Docker, or install Java 17 and Maven")


@contextlib.contextmanager
def shared(folder):
    """The first process to ask starts the broker, and stops it once every other process has let go of it."""
    published, turn = folder / "broker.address", FileLock(folder / "broker.lock")
    with contextlib.ExitStack() as stack:
        with turn:
            if published.exists():
                stack.enter_context(FileLock(folder / f"broker.user.{os.getpid()}"))
            else:
                published.write_text(stack.enter_context(started()))
                stack.callback(_outlast_users, folder, published, turn)
            address = published.read_text()
        yield address


def _outlast_users(folder, published, turn):
    # A lock is freed when its process dies, so a crashed worker is not waited for.
    gone = set()
    while True:
        with turn:
            users = set(folder.glob("broker.user.*")) - gone
            if not users:
                published.unlink()
                return
        for user in users:
            with FileLock(user):
                gone.add(user)


def main():
    parser = argparse.ArgumentParser(description="Run a local Kafka until interrupted.")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--port", type=int)
    parser.add_argument("--full-speed", action="store_true", help="a larger heap and the optimising compiler")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    jvm = FULL_SPEED if options.full_speed else QUICK_START
    with contextlib.suppress(KeyboardInterrupt), LocalCluster(options.nodes, port=options.port, jvm=jvm) as cluster:
        print(cluster.address, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
