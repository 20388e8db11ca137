"""Open the SDK's transport for one configured server, and watch what arrives on it."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from anyio.abc import ObjectReceiveStream
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from .config import ServerConfig
from .process import MAX_MESSAGE_BYTES, open_pipes


class _Watched(ObjectReceiveStream[Any]):
    """Shows each result before the SDK judges it, and the end of the stream, which it hides."""

    def __init__(
        self, stream: Any, on_result: Callable[[dict[str, Any]], None], on_end: Callable[[], None]
    ) -> None:
        self._stream = stream
        self._on_result = on_result
        self._on_end = on_end

    async def receive(self) -> Any:
        item = await self._stream.receive()
        if result := getattr(getattr(item, "message", None), "result", None):
            self._on_result(result)
        return item

    async def aclose(self) -> None:
        self._on_end()
        await self._stream.aclose()


@asynccontextmanager
async def open_transport(
    config: ServerConfig,
    on_result: Callable[[dict[str, Any]], None],
    on_end: Callable[[], None],
    on_status: Callable[[int], None],
) -> AsyncIterator[tuple[Any, Any]]:
    async def note_status(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            on_status(response.status_code)
            # The protocol says 404 for a session that is gone, but many servers say 400.
            if response.status_code in (400, 404) and MCP_SESSION_ID in response.request.headers:
                on_end()
            # A proxy's 504 does not say that the call failed, as the SDK's error for it would.
            if response.is_server_error and b'"tools/call"' in response.request.content:
                if b'"jsonrpc"' not in await response.aread():
                    raise httpx2.ReadError(f"HTTP status {response.status_code}")

    async with AsyncExitStack() as stack:
        if config.command:
            parameters = StdioServerParameters(
                command=config.command,
                args=[str(argument) for argument in config.args],
                env={name: str(value) for name, value in config.env.items() if value is not None},
                cwd=config.cwd,
            )
            transport = (open_pipes if os.name == "posix" else stdio_client)(parameters)
        elif config.type == "sse":
            transport = sse_client(config.url, config.headers)
        else:
            http = httpx2.AsyncClient(
                headers=config.headers,
                timeout=httpx2.Timeout(30, read=None),  # the dispatcher keeps each call's clock
                event_hooks={"response": [note_status]},
            )
            transport = streamable_http_client(
                config.url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,  # one lost request must not fail its neighbours
            )
        read, write = await stack.enter_async_context(transport)
        yield _Watched(read, on_result, on_end), write
