"""Real `callgate worker` processes for a `World` on Kafka. Call `world.stop()` first, so that they work alone."""

import signal
import subprocess
import sys
import uuid

from tests.support.world import eventually


class Worker:
    """`with Worker(world, "gate") as worker:` waits until it is ready, and kills it afterwards. No role means all."""

    def __init__(self, world, *roles, options=(), env=None):
        self._world, self._env = world, world.env | (env or {})
        self._command = [sys.executable, "-m", "callgate", "worker", *(f"--role={r}" for r in roles), *options]
        self._log = world.folder / f"worker-{uuid.uuid4().hex[:8]}.log"
        self.process = None

    @property
    def output(self):
        """What it has logged since it last started."""
        return self._log.read_text()

    def start(self, wait=True):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, self._command)),
                env=self._env,
                cwd=self._world.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if wait:
            self.wait()
        return self

    def wait(self, timeout=60):
        try:
            eventually(lambda: " ready: " in self.output or self.process.poll() is not None, timeout)
        finally:
            if " ready: " not in self.output:
                self.kill()
                raise AssertionError(f"the worker did not get ready:\n{self.output}")

    def stop(self, how=signal.SIGTERM):
        """Ask it to stop, and give its exit status."""
        self.process.send_signal(how)
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, *_):
        self.kill()
