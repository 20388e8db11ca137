import sys

import pytest

from actlet.testing.conformance import ProviderConformance

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="local needs Linux"),
    pytest.mark.xdist_group("conformance-local"),
]


@pytest.fixture(scope="module")
def provider():
    return "local"


class TestLocal(ProviderConformance):
    pass
