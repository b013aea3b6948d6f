"""An S3-compatible server on loopback, for tests that read or write `s3://` URLs."""

import contextlib
import os
from unittest import mock


@contextlib.contextmanager
def s3_server(bucket="bucket"):
    """Starts a server with one empty bucket, points `s3://` at it, and yields its s3fs file system.

    Real credentials, profiles, proxies and the instance metadata service are all kept out of reach.
    """
    import s3fs
    from moto.server import ThreadedMotoServer

    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("AWS_", "FSSPEC_")) and not name.upper().endswith("_PROXY")
    }
    environment.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
        server.start()
        stack.callback(server.stop)
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        # fsspec's settings win over a user's own, and its cached instances would remember another endpoint.
        stack.enter_context(
            mock.patch.dict("fsspec.config.conf", {"s3": {"endpoint_url": endpoint}}, clear=True)
        )
        s3fs.S3FileSystem.clear_instance_cache()
        stack.callback(s3fs.S3FileSystem.clear_instance_cache)
        fs = s3fs.S3FileSystem()
        fs.mkdir(bucket)
        stack.callback(fs.rm, bucket, recursive=True)  # moto keeps its buckets for the life of the process.
        yield fs
