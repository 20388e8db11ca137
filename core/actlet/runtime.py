"""The runtime: the one object that users hold."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypedDict, Unpack

import anyio
import msgspec

from .actions import Action
from .buffer import Buffer
from .capacity import Capacity
from .catalog import Catalog, Scope, as_scope
from .contract import Contract
from .errors import ActletError, ConfigurationError, InvalidValue
from .events import Emitter, Event, Observer
from .feedback import program_feedback
from .hooks import Plugins, lookup
from .jsonvalue import encode
from .limits import Limits
from .models import Message, Model
from .programs import run_program
from .provider import Isolation, Provider, SandboxReport
from .records import Result
from .rendering import Renderer, render_sdk
from .rounds import Plan, Rounds
from .sandbox import Sandbox
from .session import Host, Policy, Session
from .state import Run, RunState

ScopeArgument = Iterable[str | Action] | None


class RunOptions(TypedDict, total=False):
    context: Any
    """A host object for the policy and for Actions. No model, program or journal sees it."""
    scope: ScopeArgument
    """The Actions that this run may see; by default, all."""
    owner: str | None
    request_id: str | None
    planning_protocol: str | None
    max_rounds: int | None
    instructions: str | None
    messages: Iterable[Message | Mapping[str, Any]] | None
    """The conversation before the task."""
    output_type: Any
    """A type or JSON Schema that `run.output` must fit."""


class Runtime:
    """Serves many concurrent runs on one event loop. Use it with `async with`."""

    def __init__(
        self,
        actions: Iterable[Action | Callable[..., Any]] = (),
        *,
        model: str | Model | None = None,
        planning_protocol: str = "structured_plan",
        max_rounds: int = 8,
        instructions: str = "",
        provider: str | Provider | Sequence[str | Provider] | None = None,
        isolation: Isolation | None = None,
        renderer: str | Renderer = "v3",
        limits: Limits | None = None,
        policy: Policy | None = None,
        observers: Iterable[str | Observer] | None = None,
        plugins: Iterable[object] = (),
    ) -> None:
        self.catalog = Catalog(actions)
        self.limits = limits or Limits()
        self.plugins = found = Plugins(plugins)
        self.planning_protocol = planning_protocol
        self.max_rounds = _check_rounds(max_rounds)
        self.instructions = instructions
        if planning_protocol != "structured_plan":
            lookup(found.get("planners"), "planning protocol", planning_protocol)
        self._owns_model = isinstance(model, str)
        self.model = _make_model(found, model) if isinstance(model, str) else model
        self._observers: list[Observer] = [
            lookup(found.get("observers"), "observer", o) if isinstance(o, str) else o
            for o in (found.get("observers") if observers is None else observers)
        ]
        if isinstance(renderer, str):
            renderer = lookup(found.get("renderers"), "renderer", renderer)
        if provider is not None and (
            isinstance(provider, str) or not isinstance(provider, Sequence)
        ):
            provider = [provider]
        sandbox = Sandbox(provider, found.get("providers"), self.limits, isolation)
        self._host = Host(
            self.catalog, self.limits, policy, renderer, sandbox, Capacity(self.limits)
        )
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    async def __aenter__(self) -> Runtime:
        self._check_open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop every worker and call. A closed runtime takes no more work."""
        self._closed = True
        with anyio.CancelScope(shield=True):
            await self._host.sandbox.close()
            for lane in [*self._host.capacity.lanes]:
                lane.cancel()
            if self._owns_model and self.model:
                await self.model.close()

    async def run(self, task: str, **options: Unpack[RunOptions]) -> Run:
        """Work on `task` until there is an answer, a pause or a failure."""
        with self._rounds(task, options) as rounds:
            return await rounds.finish()

    async def stream(self, task: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """Like `run`, as events; the last holds the Run. Closing the iterator cancels the run."""
        rounds = self._rounds(task, options)
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        rounds.session.emit.stream_to(events.put_nowait)

        async def work() -> None:
            with rounds:
                await rounds.finish()

        worker = asyncio.create_task(work())
        worker.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await worker
        finally:
            if worker.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([worker])

    @asynccontextmanager
    async def plan(self, task: str, **options: Unpack[RunOptions]) -> AsyncIterator[Plan]:
        """Get the first decision for `task` without running it."""
        with self._rounds(task, options) as rounds:
            while rounds.state.status == "running":
                with rounds.session.lease() as lease:
                    if decision := await rounds.decide(lease):
                        yield Plan(rounds, decision, lease)
                        return
            raise ActletError(f"No decision was made ({rounds.state.error})")

    async def execute(
        self,
        program: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        scope: ScopeArgument = None,
        owner: str | None = None,
        request_id: str | None = None,
        buffer: Buffer | None = None,
    ) -> Result:
        """Run one program, with no model. Raises for nothing that the program does.

        Pass the same `buffer` to let several programs share one.
        """
        if not isinstance(program, str):
            raise ConfigurationError(f"A program is a str, not {type(program).__name__}.")
        encoded = b"{}" if inputs is None else self._encode_inputs(inputs)
        run_id = _new_id()
        session = self._session(
            run_id,
            request_id or run_id,
            owner,
            context,
            as_scope(scope),
            buffer or Buffer(self.limits),
        )
        if not self._host.sandbox.provider:
            await self._host.sandbox.start(session.emit)
        with session.lease() as lease:
            return await run_program(session, lease, program, decision_id=run_id, inputs=encoded)

    def feedback(self, result: Result, *, buffer: Buffer | None = None) -> str:
        """The bounded text to show a model for a result of `execute`."""
        budget = self.limits.max_model_result_bytes
        return program_feedback(result, self.catalog.view(), buffer, budget)

    def sdk(self, *, scope: ScopeArgument = None) -> str:
        """The text that describes to a model every Action that a program may call."""
        return render_sdk(self.catalog.view(scope), self._host.renderer)

    @property
    def renderer(self) -> Renderer:
        return self._host.renderer

    async def sandbox(self) -> SandboxReport:
        """Start and probe the sandbox now, not at first use. Raises SandboxUnavailable."""
        self._check_open()
        await self._host.sandbox.start(Emitter("", "", self._observers))
        return self._host.sandbox.reports[-1]

    def _check_open(self) -> None:
        loop = asyncio.get_running_loop()
        if self._closed:
            raise ActletError("This runtime is closed.")
        if self._loop is None:
            self._loop = loop
        elif self._loop is not loop:
            raise ActletError("A runtime belongs to one event loop; make another for this one.")

    def _encode_inputs(self, inputs: Mapping[str, Any]) -> bytes:
        if not isinstance(inputs, Mapping):
            raise InvalidValue(f"inputs is a mapping of names, not {type(inputs).__name__}.")
        try:
            encoded, _ = encode(inputs)
        except InvalidValue as error:
            raise InvalidValue(f"inputs: {error}") from None
        if len(encoded) > self.limits.max_result_bytes:
            raise InvalidValue(
                f"inputs is over max_result_bytes ({self.limits.max_result_bytes:,})."
            )
        return encoded

    def _session(
        self,
        run_id: str,
        request_id: str,
        owner: str | None,
        context: Any,
        scope: Scope,
        buffer: Buffer,
    ) -> Session:
        self._check_open()
        emit = Emitter(run_id, request_id, self._observers)
        return Session(self._host, run_id, request_id, owner, context, scope, buffer, emit)

    def _rounds(self, task: str, options: RunOptions) -> Rounds:
        for unknown in options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(
                f"Unknown option {unknown!r}; use {', '.join(RunOptions.__annotations__)}."
            )
        protocol = options.get("planning_protocol") or self.planning_protocol
        lookup(self.plugins.get("planners"), "planning protocol", protocol)
        output_type = options.get("output_type")
        output = None if output_type in (None, str) else Contract.of(output_type, incoming=True)
        try:
            earlier = msgspec.to_builtins([*(options.get("messages") or ())])
            messages = msgspec.convert(earlier, list[Message])
        except (TypeError, msgspec.ValidationError) as error:
            raise ConfigurationError(f"messages: {error}") from error
        run_id, max_rounds = _new_id(), options.get("max_rounds")
        state = RunState(
            id=run_id,
            request_id=options.get("request_id") or run_id,
            owner=options.get("owner"),
            task=task,
            protocol=protocol,
            max_rounds=self.max_rounds if max_rounds is None else _check_rounds(max_rounds),
            instructions="\n\n".join(
                filter(None, (self.instructions, options.get("instructions")))
            ),
            messages=messages,
            scope=as_scope(options.get("scope")),
            output_schema=output.schema if output else None,
        )
        buffer = Buffer(self.limits, state.buffer)
        session = self._session(
            state.id, state.request_id, state.owner, options.get("context"), state.scope, buffer
        )
        return Rounds(state, session, self.model, self.plugins.get("planners"), output)


def _new_id() -> str:
    return os.urandom(12).hex()


def _check_rounds(max_rounds: int) -> int:
    if type(max_rounds) is not int or max_rounds < 1:
        raise ConfigurationError(f"max_rounds must be a positive integer, not {max_rounds!r}.")
    return max_rounds


def _make_model(plugins: Plugins, spec: str) -> Model:
    prefix, _, name = spec.partition(":")
    if not name:
        raise ConfigurationError(f'Write a model as "plugin:name", such as "openai:{spec}".')
    model: Model = lookup(plugins.get("models"), "model plugin", prefix)(name)
    return model
