"""Reads a file, and then a folder of files, twice through warmfs, cold and then warm, and prints what that cost."""

import argparse
import contextlib
import hashlib
import io
import logging
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import warmfs

T = TypeVar("T")
Put = Callable[[str, bytes], object]

ROWS = 1_000_000
PHOTOS = 200
BUCKET, KEY = "demo", "trips.parquet"


def cold_and_warm(client: warmfs.Client, read: Callable[[], T]) -> list[T]:
    results = []
    for label in ("cold", "warm"):
        before, start = client.metrics(), time.perf_counter()
        results.append(read())
        seconds, cost = time.perf_counter() - start, client.metrics() - before
        requests, fetched = cost.value("requests_total"), cost.value("fetched_bytes_total")
        print(f"{label}  {seconds:7.3f} s  {requests:5,.0f} requests  {fetched:13,.0f} bytes fetched")
    return results


@contextlib.contextmanager
def embedded_s3() -> Iterator[str]:
    """Runs moto on loopback and gives its URL. The user's own AWS settings play no part."""
    from moto.server import ThreadedMotoServer

    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        WARMFS_CONFIG=os.devnull,
    )
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


def read_generated_data() -> None:
    import botocore.session

    with embedded_s3() as url, warmfs.Client({"s3": {"endpoint_url": url}}) as client:
        s3 = botocore.session.Session().create_client("s3", endpoint_url=url)
        s3.create_bucket(Bucket=BUCKET)
        for show in read_parquet, read_photos:
            show(client, lambda key, data: s3.put_object(Bucket=BUCKET, Key=key, Body=data))


def read_photos(client: warmfs.Client, put: Put) -> None:
    chance = random.Random(0)
    photos = {f"photos/{chance.randbytes(8).hex()}.jpg": chance.randbytes(20_000) for _ in range(PHOTOS)}
    for key, data in photos.items():
        put(key, data)
    pattern = f"s3://{BUCKET}/photos/*.jpg"
    print(f"\n{pattern}: {PHOTOS} files, read one after another by a plain loop")
    before = client.metrics()
    for result in cold_and_warm(client, lambda: [client.read(uri) for uri in client.glob(pattern)]):
        if result != [photos[key] for key in sorted(photos)]:
            sys.exit("demo: a file that was read differs from the one written")
    cost = client.metrics() - before
    share = cost.value("fetched_bytes_total", reason="guess") / cost.value("fetched_bytes_total")
    print(f"The files equal those written, and {share:.0%} of their bytes were requested before the loop asked.")


def read_parquet(client: warmfs.Client, put: Put) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    draw = random.Random(0).random
    table = pa.table({"trip": range(ROWS)} | {name: [draw() for _ in range(ROWS)] for name in ("distance", "fare")})
    parquet = io.BytesIO()
    pq.write_table(table, parquet, row_group_size=ROWS // 10)
    uri = f"s3://{BUCKET}/{KEY}"
    put(KEY, parquet.getvalue())
    print(f"{uri}: {ROWS:,} rows in {parquet.getbuffer().nbytes:,} bytes, on an embedded S3 server")

    def read() -> pa.Table:
        with client.open(uri) as file:
            return pq.ParquetFile(file).read()

    if not all(result.equals(table) for result in cold_and_warm(client, read)):
        sys.exit("demo: a table that was read differs from the one written")
    print("Both tables equal the one written.")


def read_uri(uri: str) -> None:
    with warmfs.Client() as client:

        def read() -> tuple[int, str]:
            digest, size = hashlib.sha256(), 0
            with client.open(uri) as file:
                while chunk := file.read(2**20):
                    digest.update(chunk)
                    size += len(chunk)
            return size, digest.hexdigest()

        cold, warm = cold_and_warm(client, read)
    if cold != warm:
        sys.exit("demo: the two reads gave different bytes; did the file change?")
    print(f"Both reads gave the same {cold[0]:,} bytes, with SHA-256 {cold[1]}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./scripts/demo", description=__doc__)
    parser.add_argument("uri", nargs="?", help="the file to read (default: data on an embedded S3 server)")
    uri = parser.parse_args().uri
    try:
        if uri is None:
            read_generated_data()
        else:
            read_uri(uri)
    except warmfs.Error as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
