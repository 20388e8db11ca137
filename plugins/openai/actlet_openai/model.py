"""One request to a Chat Completions server."""

import json
from typing import Any

from actlet import ModelReply, ModelRequest
from actlet_remote import CutShort, OnText, RemoteModel, Vendor, is_stream, read_stream


class OpenAIModel(RemoteModel):
    """OpenAI, DeepSeek, vLLM, llama.cpp, Ollama and the like. See `ModelOptions`."""

    vendor = Vendor(
        "openai", "https://api.openai.com/v1", ("OpenAI-Organization", "OpenAI-Project")
    )

    def make_client(self, sdk: Any, key: str | None, **options: Any) -> Any:
        return sdk.AsyncOpenAI(api_key=key, **options) if key else None

    def warm_up(self, client: Any) -> None:
        client.chat.completions.with_raw_response  # noqa: B018

    async def ask(
        self, sdk: Any, client: Any, request: ModelRequest, on_text: OnText | None
    ) -> ModelReply:
        from .replies import Reply
        from .requests import messages, tools

        fields: dict[str, Any] = {"tools": tools(request)} if request.tools else {}
        if on_text:
            fields["stream_options"] = {"include_usage": True}
        # Raw, since servers stray from the SDK's types, which are also slow to build.
        response = await client.chat.completions.with_raw_response.create(
            model=self.name,
            messages=messages(request),
            stream=bool(on_text),
            extra_body=fields | self._extra,
        )
        reply = Reply(on_text)
        if not (on_text and is_stream(response)):
            reply.add(json.loads(await response.http_response.aread()))
            return reply.finish()
        await read_stream(sdk, response.parse(to=sdk.AsyncStream[object]), reply.add)
        if not reply.finish_reason:
            raise CutShort("the stream ended early.")
        return reply.finish()
