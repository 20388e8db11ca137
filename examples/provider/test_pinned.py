import pytest

from actlet.testing.conformance import ProviderConformance


@pytest.fixture(scope="module")
def provider():
    return "pinned"


class TestPinned(ProviderConformance):
    pass
