"""Workflows of a user's own. Temporal's sandbox imports this module afresh for each."""

import asyncio

import msgspec
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from actlet_temporal import DurableRun, execute_program


@workflow.defn
class OneProgram:
    @workflow.run
    async def run(self, program: str, options: dict) -> str:
        return msgspec.json.encode(await execute_program(program, **options)).decode()


@workflow.defn
class Branches:
    @workflow.run
    async def run(self, count: int, size: int) -> list:
        results = await asyncio.gather(
            *(
                execute_program("return len(inputs['text'])", inputs={"text": "x" * (size + n)})
                for n in range(count)
            )
        )
        return [result.value for result in results]


@workflow.defn
class StagesThenWrites:
    """It approves what a program staged, one step at a time."""

    @workflow.run
    async def run(self, program: str) -> list:
        run = await DurableRun.start((await execute_program(program)).staged)
        asked = []
        while not run.ended:
            for item in (await run.step()).pending:
                asked.append(item.arguments)
                await run.reply(approve=item.id)
        return asked


@workflow.defn
class FailsAfterWriting:
    @workflow.run
    async def run(self, intents: list) -> list:
        run, asked = await DurableRun.start(intents), []
        while not run.ended:
            for item in (await run.step()).pending:
                asked.append(item.message)
                await run.reply(outcome="succeeded" if item.arguments["n"] == 1 else "retry")
            if workflow.info().attempt == 1 and run.state.calls:
                raise ApplicationError("The first write is made, and the second is not.")
        return asked


@workflow.defn
class NeverContinuesAsNew:
    @workflow.run
    async def run(self, intents: list, padding: int) -> list:
        state = await (await DurableRun.start(intents, instructions="x" * padding)).finish()
        return [str(state.error), sum(call.ok for call in state.calls)]


WORKFLOWS = [OneProgram, Branches, StagesThenWrites, FailsAfterWriting, NeverContinuesAsNew]
