"""The faults. Each is a context manager: entering it does the harm, and leaving it mends it."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from tests.faults import outsiders
from tests.faults.child import AFTER, BEFORE, CLOCK, DEATH, DURING, EVERY_CLOCK, FORK, SEARCH, STARVE

_DAY = 86400


@contextmanager
def kill(stage, actor, rng):
    actor.kill()
    yield
    actor.start()


@contextmanager
def pause(stage, actor, rng):
    actor.process.send_signal(signal.SIGSTOP)
    yield
    actor.process.send_signal(signal.SIGCONT)


@contextmanager
def cut(stage, actor, rng):
    actor.link.cut()
    yield
    actor.link.restore()


@contextmanager
def deafen(stage, actor, rng):
    actor.link.lose_answers()
    yield
    actor.link.restore()


@contextmanager
def jump(stage, actor, rng):
    actor.dials[CLOCK] = rng.choice([-3600, -40, -8, -3, 3, 8, 40, 3600])
    yield
    actor.dials[CLOCK] = 0


@contextmanager
def _turned(actors, dial, value):
    for actor in actors:
        actor.dials[dial] = value
    yield
    for actor in actors:
        actor.dials[dial] = 0


def leap(stage, actor, rng):
    """By less than the limit's window, since a gate cannot tell a longer leap from the window's passing."""
    return _turned([actor], CLOCK, 20 * _DAY)


def step_every_clock(stage, disk, rng):
    return _turned(stage.actors, EVERY_CLOCK, rng.choice([2, 2, -2]) * _DAY)


def fork(stage, actor, rng):
    return _turned([actor], FORK, 1)


def starve(stage, actor, rng):
    return _turned([actor], STARVE, 1)


@contextmanager
def rival(stage, actor, rng):
    actor.start()
    yield
    actor.kill()


@contextmanager
def kill_broker(stage, cluster, rng):
    node = rng.choice(cluster.nodes)
    node.kill()
    yield
    node.start(wait=False)


@contextmanager
def pause_broker(stage, cluster, rng):
    node = rng.choice(cluster.nodes)
    node.pause()
    yield
    node.resume()


@contextmanager
def die_in_commit(stage, actor, rng):
    """It lasts until the process has died, which clears the dial."""
    actor.dials[DEATH] = rng.choice([BEFORE, DURING, AFTER])
    yield


@contextmanager
def fill_disk(stage, disk, rng):
    if os.path.ismount(disk):
        ballast, space = disk / "ballast", os.statvfs(disk)
        with ballast.open("wb") as file, contextlib.suppress(OSError):  # the log may take the last pages first
            os.posix_fallocate(file.fileno(), 0, (space.f_bavail - 2048) * space.f_frsize)
            while os.write(file.fileno(), bytes(4096)):
                pass
        yield
        ballast.unlink()
    else:
        _limit_files(stage, 65536)
        yield
        _limit_files(stage, resource.getrlimit(resource.RLIMIT_FSIZE)[0])


def _limit_files(stage, size):
    for process in (actor.process for actor in stage.clients if actor.process and actor.process.poll() is None):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


@contextmanager
def read_folder(stage, disk, rng):
    """Every process reads the state folder's files, while another program keeps opening and closing the log."""
    stage.gate.close()  # its locks would hide the loss of everybody else's
    for actor in stage.clients:
        actor.dials[SEARCH] = 1
    with subprocess.Popen([sys.executable, outsiders.__file__, "visit", stage.home.path]) as visitor:
        try:
            yield
        finally:
            visitor.kill()
    for actor in stage.clients:
        actor.dials[SEARCH] = 0


@contextmanager
def replace_folder(stage, disk, rng):
    """Some processes are restarted at once, and work in the new folder. The rest hold the old one until the end."""
    running = [actor for actor in stage.clients if actor.process]
    for actor in running:
        actor.process.send_signal(signal.SIGCONT)  # one that is paused may hold the write lock, which the copy needs
    stage.gate.close()
    subprocess.run([sys.executable, outsiders.__file__, "swap", stage.home.path, disk / "old"], check=True)
    rng.shuffle(running)
    _restart(running[::2])
    yield
    _restart(running[1::2])
    shutil.rmtree(disk / "old")


def _restart(actors):
    for actor in actors:
        if actor.process and actor.process.poll() is None:
            actor.kill()
            actor.start()


class Kind(NamedTuple):
    name: str
    harm: Callable
    targets: str  # the stage's attribute
    seconds: tuple[float, float]


# A group gives a silent worker's partitions away after 6 s, and a client gives up after 2.5 s.
ON_KAFKA = (
    Kind("broker killed", kill_broker, "cluster", (2, 8)),
    Kind("broker paused", pause_broker, "cluster", (1, 7)),
    Kind("worker killed", kill, "workers", (0, 8)),
    Kind("worker paused", pause, "workers", (2, 11)),
    Kind("worker's link cut", cut, "workers", (1, 9)),
    Kind("worker's answers lost", deafen, "workers", (1, 6)),
    Kind("worker's clock jumped", jump, "workers", (1, 4)),
    Kind("rival gate", rival, "rival", (4, 8)),
    Kind("client killed", kill, "clients", (0, 2)),
    Kind("client paused", pause, "clients", (1, 6)),
    Kind("client's link cut", cut, "clients", (1, 6)),
    Kind("client's answers lost", deafen, "clients", (2, 6)),
    Kind("client's clock jumped", jump, "clients", (1, 5)),
    Kind("every clock stepped", step_every_clock, "disk", (2, 5)),
    Kind("client forked with a grant", fork, "agents", (1, 3)),
    Kind("client's thread pool full", starve, "agents", (1, 3)),
)
EMBEDDED = (
    Kind("process killed", kill, "clients", (0, 1)),
    Kind("process killed in a commit", die_in_commit, "clients", (0, 0)),
    Kind("process paused", pause, "clients", (0.5, 3.5)),
    Kind("clock jumped", jump, "clients", (0.5, 2)),
    Kind("clock 20 days ahead", leap, "clients", (0.5, 2)),
    Kind("process forked with a grant", fork, "agents", (1, 2)),
    Kind("thread pool full", starve, "agents", (1, 2)),
    Kind("disk full", fill_disk, "disk", (1.5, 3)),
    Kind("state folder read", read_folder, "disk", (1.5, 3)),
    Kind("state folder replaced", replace_folder, "disk", (1.5, 3)),
)


def plan(kinds, count, rng):
    """Each kind once in a random order, and so on: even a short run has them all."""
    deck = []
    while len(deck) < count:
        deck += rng.sample(kinds, len(kinds))
    return deck[:count]


def inflict(stage, kinds, gap, rng, tell):
    """One fault about every `gap` seconds. They overlap, but a target has one at a time, and the cluster is one."""
    active = {}

    def wait(until):
        while not until():
            stage.tick()
            for target in [target for target, (end, _) in active.items() if time.monotonic() >= end]:
                active.pop(target)[1].close()

    def is_well(target):
        if target in active:
            return False
        if target is stage.cluster:
            return all("Kafka Server started" in node.output.read_text() for node in target.nodes)
        return target is stage.disk or not target.dials[DEATH]

    def within(seconds, condition):
        deadline = time.monotonic() + seconds
        wait(lambda: condition() or time.monotonic() > deadline)
        if not condition():
            raise TimeoutError(f"a target did not recover from its last fault; the logs are in {stage.folder}")

    def begin(number, kind):
        targets = getattr(stage, kind.targets)
        target = rng.choice(targets) if isinstance(targets, list) else targets
        within(120, lambda: is_well(target))
        seconds, mend = rng.uniform(*kind.seconds), contextlib.ExitStack()
        mend.enter_context(kind.harm(stage, target, rng))
        active[target] = time.monotonic() + seconds, mend
        stage.note("fault", name=kind.name, target=getattr(target, "name", kind.targets), seconds=seconds)
        tell(f"{number}/{len(kinds)} {kind.name}: {getattr(target, 'name', kind.targets)}, {seconds:.1f} s")
        following = time.monotonic() + gap * rng.uniform(0.5, 1.5)
        wait(lambda: time.monotonic() >= following)

    for number, kind in enumerate(kinds, 1):
        begin(number, kind)
    within(120, lambda: not active and all(map(is_well, stage.clients)))
