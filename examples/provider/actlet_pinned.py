"""A provider that keeps every program on one CPU, leaving the others to the server.

It only launches the fork server. The shared worker seals each process, and the pool probes it.
"""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Mapping

from actlet import Limits, Provider, ProviderRefused, hookimpl
from actlet_worker import bundle
from actlet_worker.channel import Channel, ForkServer
from actlet_worker.pool import WorkerPool
from actlet_worker.sockets import Control
from actlet_worker.supplies import Supplies, stdlib_extensions, stdlib_modules


class PinnedProvider(WorkerPool):
    name = "pinned"
    isolation = "process"

    def __init__(self) -> None:
        super().__init__(warm=2, supplies=Supplies(modules=True))

    async def launch(self, limits: Limits) -> ForkServer:
        if sys.platform != "linux":
            raise ProviderRefused("It needs Linux.", 'Use provider="monty".')
        config = bundle.configuration(
            limits,
            own_files=False,
            offer="Only the standard library is.",
            modules=stdlib_modules(),
            extensions=stdlib_extensions(),
        )
        server = PinnedServer()
        try:
            os.sched_setaffinity(server.process.pid, {max(os.sched_getaffinity(0))})
            async with asyncio.timeout(30):
                await server.control.start(bundle.pack(config, same_python=True))
        except BaseException:
            await server.close()
            raise
        return server


class PinnedServer:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.control = Control(ours)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", bundle.BOOTSTRAP],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                env=bundle.ENVIRONMENT,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self.control.alive

    def spawn(self) -> Channel:
        return self.control.spawn()

    async def close(self) -> None:
        self.control.close()
        self.process.kill()  # its workers die with it
        self.process.wait()


@hookimpl
def actlet_providers() -> Mapping[str, Provider]:
    return {"pinned": PinnedProvider()}
