"""What a gateway remembers of each client: its buffer, and how to tell it of new tools."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import anyio
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from actlet import Buffer, Limits

MAX_CLIENTS = 1024
IDLE_SECONDS = 3600.0
FULL_BUFFERS = 4
"""All buffers together hold at most this many times `max_buffer_bytes`."""

Key = tuple[str, str]
_SOLE_CLIENT: Key = ("stream", "")


@dataclass
class Client:
    key: Key
    buffer: Buffer
    session: ServerSession | None = None
    size: int = 0
    seen: float = 0.0


def identity(ctx: ServerRequestContext[Any]) -> Key | None:
    """None where the protocol has no sessions, so that one client looks like another."""
    if ctx.request is None:
        return _SOLE_CLIENT
    # In the sessionless protocol nothing checks this header, so it proves nothing.
    session = ctx.request.headers.get("mcp-session-id")
    return ("session", session) if session and not _is_modern(ctx) else None


class Clients:
    """There is one of these for each stdio connection, and one for each HTTP app."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._known: dict[Key, Client] = {}
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)

    def find(self, ctx: ServerRequestContext[Any], buffer_id: object = None) -> Client | None:
        """A client with no identity is new, unless it names a buffer. None if that is unknown."""
        key = identity(ctx)
        if key is None and buffer_id:
            return self._known.get(("id", str(buffer_id)))
        client = self._known.get(key) if key else None
        if client is None:
            client = Client(key or ("id", secrets.token_urlsafe(16)), Buffer(self._limits))
        if key:
            client.session = None if _is_modern(ctx) else ctx.session
            self.keep(client)
        return client

    def keep(self, client: Client) -> None:
        client.size, client.seen = sum(client.buffer.sizes().values()), monotonic()
        self._known.pop(client.key, None)
        self._known[client.key] = client  # most recently seen last
        self.forget_oldest()

    def forget_oldest(self) -> None:
        known = self._known
        room = FULL_BUFFERS * self._limits.max_buffer_bytes - sum(c.size for c in known.values())
        for client in [*known.values()]:
            idle = client.key != _SOLE_CLIENT and monotonic() - client.seen > IDLE_SECONDS
            if not (idle or room < 0 or len(known) > MAX_CLIENTS):
                return
            room += known.pop(client.key).size

    async def announce_new_tools(self) -> None:
        async def tell(session: ServerSession) -> None:
            with anyio.move_on_after(5), suppress(Exception):  # it may have left
                await session.send_tool_list_changed()

        await self._bus.publish(ToolsListChanged())
        async with anyio.create_task_group() as tasks:
            for client in self._known.values():
                if client.session:
                    tasks.start_soon(tell, client.session)


def _is_modern(ctx: ServerRequestContext[Any]) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
