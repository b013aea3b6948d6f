"""The tests in cluster/ run only under isolated.py, which test_cluster.py starts."""

import os

from tests.ray.isolated import MARK

collect_ignore = ["test_cluster.py" if MARK in os.environ else "cluster"]
