"""Where the public data sets are. Tests that need them skip if they are not there."""

import os
from pathlib import Path

DATA = Path(os.environ.get("REPLAYCORE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
