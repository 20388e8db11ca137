"""Concurrency as a program sees it. Calls wait for each other, so no test relies on timing."""

from itertools import accumulate

from .rig import TENANT, Rig, Runs, each

_ASYNCIO = {
    "gather keeps its order": Runs(
        "await asyncio.gather(actions.after('-b'), add(1, 1), actions.meet('b', 'g', 1))",
        ["-b", 2, "b"],
    ),
    "gather of nothing": Runs("return await asyncio.gather()", []),
    "gather of gathers": Runs(
        "await asyncio.gather(asyncio.gather(add(1, 1), add(1, 2)), add(1, 3))", [[2, 3], 4]
    ),
    "helpers with their own handlers": Runs(
        "async def total(id):\n    try:\n        return (await actions.get_order(id=id))['total']\n"
        "    except ActionError as error:\n        return error.message\n"
        "return await asyncio.gather(*[total(id) for id in (1, -2, 3, -4)])",
        [10, "no order -2", 30, "no order -4"],
    ),
    "helpers overlap": Runs(
        "async def both(x):\n    return await actions.meet(x, 'g', 2) + await meet(x, 'h', 2)\n"
        "return await asyncio.gather(both('a'), both('b'))",
        ["aa", "bb"],
    ),
    "a failure in a gather is caught": Runs(
        "try:\n    await asyncio.gather(actions.count(), actions.get_order(id=-1))\n"
        "except ActionError as error:\n    return [error.action, await actions.count()]",
        ["get_order", 3],
    ),
    "return_exceptions": Runs(
        "found = await asyncio.gather(add(1, 1), get_order(id=-1), return_exceptions=True)\n"
        "return [x.message if isinstance(x, Exception) else x for x in found]",
        [2, "no order -1"],
    ),
    "a task runs meanwhile": Runs(
        "task = asyncio.create_task(actions.meet('a', 'g', 2))\n"
        "return [await actions.meet('b', 'g', 2), await task]",
        ["b", "a"],
    ),
    "sleep beside a call": Runs("await asyncio.gather(asyncio.sleep(0.01, 1), add(1, 1))", [1, 2]),
    "an Action's timeout": Runs(
        "try:\n    await actions.slow('a')\nexcept ActionError as e:\n    return e.status",
        "timeout",
    ),
    "TaskGroup": Runs(
        "async with asyncio.TaskGroup() as group:\n"
        "    tasks = [group.create_task(actions.meet(x, 'g', 2)) for x in 'ab']\n"
        "return [task.result() for task in tasks]",
        ["a", "b"],
        "full_asyncio",
    ),
    "wait_for in time": Runs("await asyncio.wait_for(actions.count(), 30)", 3, "full_asyncio"),
    "as_completed": Runs(
        "sorted([await c for c in asyncio.as_completed([add(1, 1), add(1, 2)])])",
        [2, 3],
        "full_asyncio",
    ),
    "Queue": Runs(
        "queue = asyncio.Queue()\nasync def put():\n    await queue.put(await actions.count())\n"
        "return (await asyncio.gather(queue.get(), put()))[0]",
        3,
        "full_asyncio",
    ),
    "to_thread": Runs("await asyncio.to_thread(max, 1, 2)", 2, "full_asyncio"),
}

_HELD = "call = asyncio.ensure_future({})\nawait actions.after('+a')\n"
_CANCELLING = {
    "task": _HELD.format("actions.hold('a')") + "call.cancel()",
    "gather": _HELD.format("asyncio.gather(actions.hold('a'), add(1, 1))") + "call.cancel()",
    "wait_for": _HELD.format("actions.hold('a')")
    + "try:\n    await asyncio.wait_for(call, 0.01)\nexcept asyncio.TimeoutError:\n    pass",
}


def peak(trace: list[str]) -> int:
    return max(accumulate(1 if event[0] == "+" else -1 for event in trace))


class SchedulingTests:
    @each(_ASYNCIO)
    async def test_asyncio(self, rig: Rig, case: Runs) -> None:
        await rig.check(case)

    async def test_a_call_starts_only_when_awaited(self, rig: Rig) -> None:
        program = "a, b = actions.alone('a'), actions.alone('b')\nawait b\nawait actions.count()"
        await rig.check(Runs(program, 3))
        assert rig.trace == ["+b", "-b"]

    async def test_an_exclusive_call_runs_alone_and_in_its_turn(self, rig: Rig) -> None:
        program = (
            "await asyncio.gather(meet('P', 'early', 2), meet('P', 'early', 2), alone('X'),"
            " meet('Q', 'late', 2), meet('Q', 'late', 2))"
        )
        await rig.check(Runs(program, [*"PPXQQ"]))
        assert rig.trace == "+P +P -P -P +X -X +Q +Q -Q -Q".split()

    async def test_parallel_calls_overlap_up_to_the_cap(self, rig: Rig) -> None:
        cap = rig.runtime.limits.max_parallel_subcalls
        labels = [str(n) for n in range(3 * cap)]
        program = f"await asyncio.gather(*[actions.meet(x, 'g', {cap}) for x in {labels}])"
        result = await rig.check(Runs(program, labels))
        assert peak(rig.trace) == cap
        assert [event[1:] for event in rig.trace if event[0] == "+"] == labels
        assert [call.result for call in result.calls] == labels

    async def test_a_semaphore_narrows_the_overlap(self, rig: Rig) -> None:
        program = (
            "two = asyncio.Semaphore(2)\nasync def one(x):\n    async with two:\n"
            "        return await actions.meet(x, 'g', 2)\n"
            "await asyncio.gather(*map(one, 'abcde'))"
        )
        await rig.check(Runs(program, [*"abcde"], "full_asyncio"))
        assert peak(rig.trace) == 2

    async def test_as_many_calls_as_the_limit_allows(self, rig: Rig) -> None:
        size = rig.runtime.limits.max_subcalls
        program = f"sum(await asyncio.gather(*[actions.add(i, 0) for i in range({size})]))"
        await rig.check(Runs(program, sum(range(size))))

    @each(_CANCELLING)
    async def test_cancelling_in_the_program_cancels_on_the_host(self, rig: Rig, case: str) -> None:
        program = f"{case}\nreturn await actions.after('cancelled a')"
        result = await rig.check(Runs(program, "cancelled a", "full_asyncio"))
        assert [call.status for call in result.calls if call.action == "hold"] == ["cancelled"]

    async def test_an_action_may_run_a_program_itself(self, rig: Rig) -> None:
        """It is exclusive, so it would wait for itself if a call forgot which call it is in."""
        inner = "return await actions.run(program='await actions.count()')"
        await rig.check(Runs(f"await actions.run(program={inner!r})", 3))

    async def test_an_action_sees_the_context_variables_of_its_caller(self, rig: Rig) -> None:
        for tenant in "ab":
            token = TENANT.set(tenant)
            await rig.check(Runs("await asyncio.gather(tenant(), tenant())", [tenant, tenant]))
            TENANT.reset(token)

    async def test_calls_left_running_are_cancelled_at_the_end(self, rig: Rig) -> None:
        program = "task = asyncio.create_task(actions.hold('a'))\nreturn await actions.after('+a')"
        await rig.check(Runs(program, "+a"))
        assert rig.trace == ["+a", "cancelled a"]
