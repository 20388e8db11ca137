import sys

import pytest

from actlet import Limits, Runtime


@pytest.mark.skipif(sys.platform != "linux", reason="the local provider needs Linux")
@pytest.mark.parametrize("megabytes", [16, 17, 18])
async def test_memory_filled_with_small_objects_is_reported(megabytes):
    """Whether any room is left for the report depends on the limit and the objects' size."""
    limits = Limits(max_memory_bytes=megabytes * 2**20, program_timeout=20)
    async with Runtime(provider="local", limits=limits) as runtime:
        for item in ("[len(x)] * 20", "[len(x)]", "len(x) + 1000", "{1: len(x)}", "(len(x),) * 3"):
            result = await runtime.execute(f"x = []\nwhile True:\n    x.append({item})")
            assert result.error.kind == "memory"
