import pytest
import replaycore as rc

from tests.tables.support import standard_tables


@pytest.fixture
def client():
    """A client of the standard tables, all empty. The tests of Ray put another server behind this name."""
    with rc.Server(standard_tables()) as server:
        yield rc.Client(server.localhost_client().server_address)
