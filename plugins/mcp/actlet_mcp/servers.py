"""Keep a catalog in step with the tools of several MCP servers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from mcp_types import Tool

from actlet import Action, Catalog, ConfigurationError, clip

from .config import Problem, ServerConfig, Source, read_config
from .connection import Connection
from .tools import RemoteTool

logger = logging.getLogger("actlet.mcp")

NOTHING_ELIGIBLE = (
    "No MCP tool counts as read-only, so programs can call none. In a server's entry of the "
    'config, add "trusted": true to believe its annotations, or "readOnly": ["TOOL", ...].'
)


class _Server:
    """One server's share of the catalog."""

    def __init__(
        self, name: str, config: ServerConfig, catalog: Catalog, changed: Callable[[], None]
    ) -> None:
        self.connection = Connection(name, config, self._take, self._fail)
        self.tools: dict[str, RemoteTool] = {}
        self.fault: str | None = "it has not answered yet; its tools will be added when it does."
        self.remarks: list[str] = []
        self._config = config
        self._catalog = catalog
        self._changed = changed

    def withdraw(self, name: str) -> None:
        remote = self.tools.pop(name)
        remote.withdrawn = True
        if self._catalog.get(remote.action.name) is remote.action:
            self._catalog.remove(remote.action)

    async def _take(self, tools: list[Tool], remarks: list[str]) -> None:
        built = await anyio.to_thread.run_sync(self._build, tools, remarks)
        # An unchanged tool keeps its Action, so that decisions made for it stay valid.
        for name in [name for name, old in self.tools.items() if built.get(name) is not old]:
            self.withdraw(name)
        for name, remote in built.items():
            if name in self.tools:
                continue
            if remote.action.name in self._catalog:
                remarks.append(
                    f"the tool {name!r} is left out: the name {remote.action.name!r} is taken. "
                    'Give this server another "prefix".'
                )
            else:
                self._catalog.add(remote.action)
                self.tools[name] = remote
        self.fault, self.remarks = None, remarks
        self._changed()

    def _build(self, tools: list[Tool], remarks: list[str]) -> dict[str, RemoteTool]:
        config, built = self._config, dict[str, RemoteTool]()
        listed: dict[str, Tool] = {}
        for tool in tools:
            if listed.setdefault(tool.name, tool) != tool:
                remarks.append(f"it lists two tools named {tool.name!r}; the first is used.")
        for name, tool in listed.items():
            included = config.include_tools is None or name in config.include_tools
            if not included or name in config.exclude_tools:
                continue
            old = self.tools.get(name)
            try:
                built[name] = (
                    old if old and old.tool == tool else RemoteTool(tool, config, self.connection)
                )
            except ConfigurationError as error:
                remarks.append(f"the tool {name!r} is left out: {error.__cause__}")
        named = (*config.read_only, *config.exclude_tools, *(config.include_tools or ()))
        if unknown := [name for name in named if name not in listed]:
            remarks.append(f"its entry names {unknown}, but its tools are {[*listed]}.")
        return built

    def _fail(self, fault: str) -> None:
        self.fault = fault
        self._changed()


class Servers:
    """The servers that `connect` opened."""

    def __init__(
        self, configs: dict[str, ServerConfig], problems: list[Problem], catalog: Catalog
    ) -> None:
        self._config_problems = problems
        self._servers = {n: _Server(n, c, catalog, self._changed) for n, c in configs.items()}
        self._logged: set[str] | None = None

    @property
    def actions(self) -> list[Action]:
        return [tool.action for server in self._servers.values() for tool in server.tools.values()]

    @property
    def problems(self) -> list[Problem]:
        """What is wrong now. Each is also logged to `actlet.mcp` when it arises."""
        return self._config_problems + [
            Problem(name, _printable(message))
            for name, server in self._servers.items()
            for message in filter(None, (server.fault, *server.remarks))
        ]

    @property
    def missing(self) -> list[str]:
        """The servers that have a problem and no tools."""
        troubled = dict.fromkeys(problem.server for problem in self.problems)
        return [n for n in troubled if not (n in self._servers and self._servers[n].tools)]

    @property
    def advice(self) -> str | None:
        """How to let programs call these tools, if they can call none."""
        actions = self.actions
        return NOTHING_ELIGIBLE if actions and not any(a.replay_safe for a in actions) else None

    def _changed(self) -> None:
        if self._logged is not None:
            current = [str(item) for item in (*self.problems, self.advice) if item]
            for line in current:
                if line not in self._logged:
                    logger.warning("%s", line)
            self._logged = set(current)


@asynccontextmanager
async def connect(config: Source, catalog: Catalog, *, wait: float = 20) -> AsyncIterator[Servers]:
    """Keep the tools of the servers in `config`, a path or a mapping, in `catalog` as Actions.

    The block is entered when every server has answered or failed, or after `wait` seconds.
    """
    servers = Servers(*await anyio.to_thread.run_sync(read_config, config), catalog)
    each = servers._servers.values()
    first_attempts = [server.connection.attempted for server in each]
    # Not a task group, which would wrap the exceptions of the caller's block.
    tasks = [asyncio.create_task(server.connection.keep()) for server in each]
    try:
        with anyio.move_on_after(wait):
            for attempt in first_attempts:
                await attempt.wait()
        servers._logged = set()
        servers._changed()
        yield servers
    finally:
        servers._logged = None
        for server in each:
            server.connection.stop()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.gather(*tasks))
        for server in each:
            for name in [*server.tools]:
                server.withdraw(name)


def _printable(text: str) -> str:
    """A server's words end up in terminals and logs."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in clip(text, 1000))
