"""Keep one server connected, and its list of tools current."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from importlib.metadata import version
from typing import Any

import anyio
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import Implementation, Tool, ToolListChangedNotification
from mcp_types.methods import validate_server_result
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from actlet import ActionError, clip

from .config import ServerConfig
from .process import Pipes
from .transport import open_transport

VERSION = version("actlet-mcp")
MAX_TOOLS = 10_000
MAX_PAGES = 1000
START_SECONDS = 120.0
"""For the handshake and the first listing. A launcher such as npx may download the server."""
_LIST_SECONDS = 60.0
_RELIST_PAUSE = 0.2
_RETRY_PAUSE = 2.0
_MAX_RETRY_PAUSE = 60.0


class Connection:
    """One task runs `keep`, since the SDK's client must be entered and left by the same task.

    `on_tools` gets each full listing, with the reasons why any tools were left out of it.
    `on_fault` gets the reason why there is no connection or no fresh listing.
    """

    def __init__(
        self,
        name: str,
        config: ServerConfig,
        on_tools: Callable[[list[Tool], list[str]], Awaitable[None]],
        on_fault: Callable[[str], None],
    ) -> None:
        self.name = name
        self.attempted = asyncio.Event()
        """Set when the current attempt to connect has ended, either way."""
        self._config = config
        self._on_tools = on_tools
        self._on_fault = on_fault
        self._caller: Client | Pipes | None = None
        self._version = ""
        self._stop = anyio.CancelScope()
        self._link = anyio.CancelScope()
        self._wanted = asyncio.Event()
        self._stale = asyncio.Event()
        self._malformed: list[str] = []
        self._status = 0

    async def caller(self) -> Client | Pipes:
        """What to call tools on. Calls that find no connection share one attempt to reconnect."""
        if self._caller is None:
            self._wanted.set()
            await self.attempted.wait()
        if self._caller is None:
            raise ActionError(f"The MCP server {self.name!r} is not reachable; nothing was sent.")
        return self._caller

    def lost(self, caller: Client | Pipes) -> None:
        """A call found its connection closed. Over HTTP, that concerns only the one request."""
        if self._config.command and caller is self._caller:
            self._drop()

    def stop(self) -> None:
        self._stop.cancel()

    async def keep(self) -> None:
        pause = _RETRY_PAUSE
        try:
            with self._stop:
                while True:
                    attempted = self.attempted
                    try:
                        await self._serve()
                        fault, pause = "the connection was lost.", _RETRY_PAUSE
                    except Exception as error:
                        fault = f"cannot connect: {self._explain(error)}"
                    self._drop()
                    if not attempted.is_set():
                        self.attempted = asyncio.Event()
                        self._wanted.clear()
                        attempted.set()
                    self._on_fault(fault)
                    # A URL may come back by itself. A process starts again only for a call.
                    with anyio.move_on_after(pause if self._config.url else None):
                        await self._wanted.wait()
                    pause = min(pause * 2, _MAX_RETRY_PAUSE)
        finally:
            self._caller = None
            self.attempted.set()

    async def _serve(self) -> None:
        self._status = 0
        transport = open_transport(self._config, self._sift, self._drop, self._note_status)
        with anyio.fail_after(START_SECONDS) as starting:
            async with transport as streams, self._client(streams) as client:
                self._version, pipes = client.protocol_version, streams[1]
                with anyio.CancelScope() as self._link:
                    self._stale.clear()
                    await self._list(client)
                    starting.deadline = float("inf")
                    plain = (
                        isinstance(pipes, Pipes) and self._version in HANDSHAKE_PROTOCOL_VERSIONS
                    )
                    self._caller = pipes if plain else client
                    self._wanted.clear()
                    self.attempted.set()
                    async with anyio.create_task_group() as tasks:
                        offered = client.server_capabilities.tools
                        if offered and offered.list_changed:
                            tasks.start_soon(self._listen, client)
                        await self._follow_changes(client)

    def _client(self, streams: tuple[Any, Any]) -> Client:
        return Client(
            nullcontext(streams),
            client_info=Implementation(name="actlet", version=VERSION),
            message_handler=self._notice,
            validate_tool_results=False,  # the dispatcher checks the contract
            cache=None,
        )

    def _drop(self) -> None:
        self._link.cancel()
        if self._caller is not None:
            self._caller = None
            self.attempted = asyncio.Event()

    def _note_status(self, status: int) -> None:
        self._status = status

    async def _follow_changes(self, client: Client) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            try:
                with anyio.fail_after(_LIST_SECONDS):
                    await self._list(client)
            except (MCPError, ValueError, TimeoutError) as error:
                self._on_fault(f"cannot list its tools again: {self._explain(error)}")
                await anyio.sleep(_RETRY_PAUSE)
                self._stale.set()
            await anyio.sleep(_RELIST_PAUSE)  # a burst of notices costs one more listing

    async def _listen(self, client: Client) -> None:
        """Since protocol version 2026-07-28, notices come only to those who subscribe."""
        with suppress(ListenNotSupportedError, MCPError):
            while True:
                with suppress(SubscriptionLost, ConnectionClosedError):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._stale.set()  # for what changed before the subscription began
                        async for _ in changes:
                            self._stale.set()
                await anyio.sleep(_RETRY_PAUSE)

    async def _notice(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._stale.set()

    async def _list(self, client: Client) -> None:
        tools: list[Tool] = []
        self._malformed = []
        cursor = None
        for _ in range(MAX_PAGES if client.server_capabilities.tools is not None else 0):
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if len(tools) > MAX_TOOLS:
                raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
            # Only a missing cursor ends the list: "" is a cursor like any other.
            if (cursor := page.next_cursor) is None:
                break
        if cursor is not None:
            raise ValueError(f"its list of tools does not end within {MAX_PAGES:,} pages")
        await self._on_tools(tools, self._malformed)

    def _sift(self, result: dict[str, Any]) -> None:
        """Take malformed tools out of a page, which the SDK would refuse whole for one of them."""
        listed = result.get("tools")
        if not (self._version and isinstance(listed, list)) or "content" in result:
            return
        kept = []
        for tool in listed:
            try:
                page = result | {"tools": [tool]}
                validate_server_result("tools/list", self._version, page)
                kept.append(tool)
            except ValidationError as error:
                first = error.errors()[0]
                if first["loc"][:1] != ("tools",):
                    return
                name = tool.get("name") if isinstance(tool, dict) else None
                where = ".".join(map(str, first["loc"][2:]))
                self._malformed.append(f"the tool {name!r} is left out: {where}: {first['msg']}")
        result["tools"] = kept

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        status = getattr(getattr(error, "response", None), "status_code", self._status)
        if status >= 400:  # without the URL, which may hold a credential
            return f"HTTP status {status}." + ' Check its "headers".' * (status in (401, 403))
        if isinstance(error, TimeoutError):
            return "it did not answer in time."
        if isinstance(error, ConnectionClosedError) and self._config.command:
            return "the process ended; its own messages are on standard error."
        return clip(f"{error.__cause__ or error}" or type(error).__name__, 300)
