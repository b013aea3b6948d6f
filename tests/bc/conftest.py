import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine, more threads slow these small networks many times over."""
    with threadpool_limits(1, "blas"):
        yield
