import pytest

from actlet.testing.conformance import ProviderConformance

pytestmark = [
    pytest.mark.xdist_group("conformance-monty"),
]


@pytest.fixture(scope="module")
def provider():
    return "monty"


class TestMonty(ProviderConformance):
    pass
