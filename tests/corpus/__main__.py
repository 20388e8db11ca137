"""Print the first request and the tasks of the catalogs named, or of all. No answer is shown."""

import asyncio
import sys

import msgspec

from . import CATALOGS, runtime, tasks


async def show(name):
    async with runtime(name, ["-"]) as running:
        await running.run("-")
        [request] = running.model.requests
    print(f"===== System prompt =====\n{request.messages[0].content}\n\n===== Tools =====")
    for tool in request.tools:
        print(msgspec.json.encode(tool).decode())
    print("\n===== Tasks (each is the user message of a run of its own) =====")
    for label, (text, _) in tasks(name).items():
        print(f"[{label}] {text}\n")


for name in sys.argv[1:] or CATALOGS:
    asyncio.run(show(name))
