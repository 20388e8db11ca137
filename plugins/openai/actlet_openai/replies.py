"""Read a chat completion, whole or in chunks, as real servers send it."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

import msgspec

from actlet import Message, ModelError, ModelReply, ToolCall, Usage
from actlet_remote import CutShort, OnText, server_message, valid_text

from .requests import NATIVE

_TRUNCATED = {"length", "model_length"}
_ABORTED = {"abort", "error", "insufficient_system_resource"}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None
    """Gemini's thought signature."""


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Delta(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    message: _Delta | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: int | None = None
    """DeepSeek's name for cached tokens."""


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None


class Reply:
    """A whole completion is read as a stream of one chunk."""

    def __init__(self, on_text: OnText | None) -> None:
        self.finish_reason: str | None = None
        self._on_text = on_text
        self._texts: dict[str, list[str]] = {}
        self._calls: list[_Call] = []
        self._by_label: dict[int | str, _Call] = {}
        self._usage = Usage()
        self._began = False

    def add(self, data: object) -> None:
        chunk = msgspec.convert(data, _Chunk, strict=False)
        if chunk.error:
            raise CutShort(server_message(chunk.error))
        if usage := chunk.usage:
            details = usage.prompt_tokens_details
            cached = details.cached_tokens if details else usage.prompt_cache_hit_tokens
            self._usage = Usage(0, usage.prompt_tokens, usage.completion_tokens, cached)
        for choice in chunk.choices or ():
            if not choice.index:
                self._began = True
                self.finish_reason = choice.finish_reason or self.finish_reason
                if delta := choice.delta or choice.message:
                    self._add_delta(delta, whole=choice.delta is None)

    def finish(self) -> ModelReply:
        if not self._began:
            raise msgspec.ValidationError("it has no choices")
        if self.finish_reason in _ABORTED:
            raise CutShort(f"its finish_reason is {self.finish_reason!r}.")
        texts = {name: valid_text("".join(pieces)) for name, pieces in self._texts.items()}
        content, refusal = texts.pop("content", ""), texts.pop("refusal", "")
        if refusal or self.finish_reason == "content_filter":
            raise ModelError(f"declined to answer: {refusal or 'its content filter said so.'}")
        calls: dict[str, ToolCall] = {}
        extras = {}
        for call in self._calls:
            # Results are matched by id. Mistral's templates want nine letters or digits.
            id = call.id if call.id and call.id not in calls else os.urandom(5).hex()[:9]
            calls[id] = ToolCall(id, valid_text(call.name), valid_text("".join(call.arguments)))
            if call.extra_content:
                extras[id] = {"extra_content": call.extra_content}
        native = {NATIVE: {"fields": texts, "calls": extras}} if texts or extras else {}
        message = Message("assistant", content, tuple(calls.values()), native=native)
        return ModelReply(message, self._usage, self.finish_reason in _TRUNCATED)

    def _add_delta(self, delta: _Delta, *, whole: bool) -> None:
        if isinstance(delta.content, list):
            delta.content = "".join(part.text for part in delta.content if part.type == "text")
        for name in ("content", "refusal", "reasoning_content", "reasoning"):
            if (piece := getattr(delta, name)) is not None:
                self._texts.setdefault(name, []).append(piece)
        if self._on_text and delta.content:
            self._on_text(delta.content)
        for part in delta.tool_calls or ():
            function = part.function or _Function()
            call = None if whole else self._continued(part, function)
            if call is None:
                self._calls.append(call := _Call())
            call.id, call.name = call.id or part.id or "", call.name or function.name or ""
            call.extra_content = part.extra_content or call.extra_content
            self._by_label[call.id if part.index is None else part.index] = call
            if isinstance(function.arguments, str):
                call.arguments.append(function.arguments)
            elif function.arguments is not None:
                call.arguments = [json.dumps(function.arguments, ensure_ascii=False)]

    def _continued(self, part: _CallDelta, function: _Function) -> _Call | None:
        """The call that `part` adds to. Some servers send no index, and some 0 for every call."""
        if part.index is not None:
            call = self._by_label.get(part.index)
            another = call and call.name and function.name and part.id and part.id != call.id
            return None if another else call
        if part.id and part.id in self._by_label:
            return self._by_label[part.id]
        return None if function.name or not self._calls else self._calls[-1]
