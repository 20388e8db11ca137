"""Launch the fork server as a child of the host."""

import asyncio
import socket
import subprocess
import sys

import anyio

from actlet import Limits, ProviderRefused
from actlet_worker import bundle
from actlet_worker.channel import Channel, ForkServer
from actlet_worker.pool import WorkerPool
from actlet_worker.sockets import Control
from actlet_worker.supplies import Supplies, stdlib_extensions, stdlib_modules

_START_SECONDS = 30


class LocalProvider(WorkerPool):
    """`warm` is how many sealed workers wait for a program."""

    name = "local"
    isolation = "process"
    default = sys.platform == "linux"

    def __init__(self, *, warm: int = 4) -> None:
        super().__init__(warm=warm, supplies=Supplies(modules=True))

    async def launch(self, limits: Limits) -> ForkServer:
        if not self.default:
            raise ProviderRefused(
                f"It needs Linux's seccomp, and this is {sys.platform}.",
                'Use provider="monty", or install actlet-docker and use provider="docker".',
            )
        server = _Child()
        try:
            config = bundle.configuration(
                limits,
                own_files=False,
                offer="Only the standard library is.",
                modules=stdlib_modules(),
                extensions=stdlib_extensions(),
            )
            async with asyncio.timeout(_START_SECONDS):
                await server.control.start(bundle.pack(config, same_python=True))
        except BaseException:
            with anyio.CancelScope(shield=True):
                await server.close()
            raise
        return server


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.control = Control(ours)
        with theirs:
            # Not asyncio's subprocesses: they need a child watcher, which servers may lack.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", bundle.BOOTSTRAP],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                env=bundle.ENVIRONMENT,
                cwd="/",
                start_new_session=True,  # Ctrl-C is the host's to handle
            )

    @property
    def alive(self) -> bool:
        return self.control.alive

    def spawn(self) -> Channel:
        return self.control.spawn()

    async def close(self) -> None:
        self.control.close()
        try:
            with anyio.move_on_after(1):  # it reaps its workers first
                while self._process.poll() is None:  # noqa: ASYNC110
                    await asyncio.sleep(0.001)
        finally:
            self._process.kill()
            self._process.wait()
