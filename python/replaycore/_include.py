"""Where the C header and its Cython declarations are installed."""

from pathlib import Path


def get_include() -> str:
    """The folder of replaycore.h and replaycore.pxd, for a compiler's and Cython's include paths."""
    return str(Path(__file__).with_name("include"))
