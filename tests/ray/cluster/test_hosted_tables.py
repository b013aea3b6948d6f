"""The tests of the client, the writer and the dataset, with only the address changed."""

from tests.tables.test_client import *  # noqa: F403
from tests.tables.test_dataset import *  # noqa: F403
from tests.tables.test_writer import *  # noqa: F403
from tests.tables.test_writer_model import *  # noqa: F403
