"""The example service on uvicorn: a run of one program and 13 calls, with a scripted model."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

from ..harness import interleave, table

REQUEST = {"json": {"task": "What is overdue?"}, "headers": {"X-Tenant": "acme"}}


async def main(arguments: list[str]) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "examples.server:create_app", "--factory"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ACTLET_")}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment) as server:  # noqa: ASYNC220
        try:
            transport = httpx.AsyncHTTPTransport(retries=8)  # until it listens
            async with httpx.AsyncClient(
                base_url=f"http://127.0.0.1:{port}", transport=transport
            ) as client:
                await measure(client)
        finally:
            server.terminate()


async def measure(client: httpx.AsyncClient) -> None:
    async def health() -> bool:
        return (await client.get("/health")).is_success

    async def run(path: str = "/runs") -> bool:
        return '"completed"' in (await client.post(path, **REQUEST)).text

    async def many() -> None:
        for _ in range(40):
            assert await run()

    contenders = {"health, ms": health, "run, ms": run, "as SSE, ms": lambda: run("/runs/stream")}
    ms = await interleave(contenders, 50, True)
    started = time.perf_counter()
    await asyncio.gather(*(many() for _ in range(16)))
    rate = 16 * 40 / (time.perf_counter() - started)
    table([*ms, "runs a second, 16 at once"], [[*ms.values(), rate]])
