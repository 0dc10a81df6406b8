"""Lists a public S3 bucket over plain HTTP, with ListObjectsV2."""

from collections.abc import Iterator
from urllib.parse import urlencode

from defusedxml import ElementTree

from harness.data.downloads import Downloads


def list_keys(downloads: Downloads, bucket: str, prefix: str) -> Iterator[str]:
    query = {"list-type": "2", "prefix": prefix}
    while True:
        keys, token = downloads.read(f"{bucket}/?{urlencode(query)}", _parse_page)
        yield from keys
        if not token:
            return
        query["continuation-token"] = token


def _parse_page(content: bytes) -> tuple[list[str], str | None]:
    """The keys, and the token of the next page if there is one."""
    page = ElementTree.fromstring(content)
    if not page.tag.endswith("ListBucketResult"):
        raise ValueError("it is not a bucket's listing")
    return [key.text or "" for key in page.iterfind("{*}Contents/{*}Key")], page.findtext("{*}NextContinuationToken")
