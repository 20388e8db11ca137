# /// script
# requires-python = ">=3.11"
# dependencies = ["agently==4.1.4.10"]
# ///
"""Run programs on Agently, in an environment of its own: `agently_peer.py PROVIDER IMAGE`.

Each line of input is a program, as JSON. Each line of output is its value.
Agently runs only what a model has written, so a scripted one answers at once on loopback.
"""

import asyncio
import json
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from agently import Agently


class ScriptedModel(BaseHTTPRequestHandler):
    program = ""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = {"next_action": "execute", "description": "Run it.", "program": self.program}
        delta = {"role": "assistant", "content": json.dumps(reply | {"response": None})}
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


async def get_customer(id: int) -> dict[str, object]:
    return {"id": id, "name": f"Customer {id}", "balance": id * 3}


async def main(provider: str, image: str, workspace: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    server = HTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    Agently.set_settings("OpenAICompatible", {"base_url": url, "model": "scripted"})
    profile = {"language": "python", "image": image, "image_pull_policy": "never"}
    agent = Agently.create_agent()
    agent.set_settings(
        "code_execution.providers",
        [{"provider_id": provider, "config": {"runtime_profile": profile}}],
    )
    agent.set_action_loop(planning_protocol="programmatic")
    agent.use_task_workspace(workspace)
    agent.action.register_action(
        action_id="get_customer",
        desc="Look up one customer.",
        kwargs={"id": (int, "The customer's id.")},
        func=get_customer,
        returns={"id": (int, ""), "name": (str, ""), "balance": (int, "")},
        concurrency_mode="parallel",
    )
    agent.use_actions("get_customer")
    while line := await asyncio.to_thread(sys.stdin.readline):
        ScriptedModel.program = json.loads(line)
        prompt = Agently.create_prompt()
        prompt.set("input", "Add up the balances.")
        records = await agent.async_get_action_result(prompt=prompt, max_rounds=1)
        value = records[0]["result"]["result_preview"]["value"] if records[0]["ok"] else records
        print(json.dumps(value, default=str), file=answers, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[1], sys.argv[2], folder))
