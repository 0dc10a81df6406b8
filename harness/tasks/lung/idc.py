"""Finds single CT images in the Imaging Data Commons' bucket.

The bucket has a folder for each series, but a file's name does not tell which image it is. Its first bytes do.
"""

import io
import logging
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote

import pandas as pd

from harness.core.errors import InputError, some
from harness.core.files import cache_folder, cache_get, cache_put
from harness.core.units import size_of
from harness.data.buckets import list_keys
from harness.data.downloads import Downloads, RangeIgnoredError, RemoteFile
from harness.data.transfers import RefusedError
from harness.tasks.base import FOLDS
from harness.tasks.lung.sources.images import read_header

BUCKET = "https://idc-open-data.s3.amazonaws.com"
# A UID lies about 500 bytes into a file.
_HEADER_BYTES = 2048
# Reading a header is nearly all waiting.
_CONNECTIONS = 32
_OTHER_WAYS = "Use HARNESS_NBIA_API or a mirror, as docs/downloads.md describes."

log = logging.getLogger(__name__)


def series_table() -> pd.DataFrame:
    """Each CT series of LIDC-IDRI with its folder in the bucket and its size, from idc-index-data 25.0.5."""
    return pd.read_csv(FOLDS / "lung-idc-series.csv", index_col="series_uid")


def locate(
    downloads: Downloads, bucket: str, files: Mapping[tuple[str, str], RemoteFile]
) -> tuple[list[RemoteFile], list[str]]:
    """Gives the files, keyed by series and image, their addresses. Also returns why any has none."""
    wanted: dict[str, set[str]] = {}
    for series, image in files:
        wanted.setdefault(series, set()).add(image)
    table = series_table()
    if unlisted := [series for series in wanted if series not in table.index]:
        raise InputError(f"The annotations name series that are not LIDC-IDRI's: {some(unlisted)}. {_OTHER_WAYS}")
    # The longest first, so that none is left to run alone at the end.
    table = table.loc[list(wanted)].sort_values("images", ascending=False, kind="stable")
    whole, headers = size_of(table["bytes"].sum()), table["images"].sum()
    slices = size_of((table["bytes"] / table["images"] * [len(wanted[series]) for series in table.index]).sum())
    log.info(
        "Downloading %s slices (%s) of %s series (%s) from the Imaging Data Commons. "
        "To find them, up to %s headers (%s) are read first.",
        *(f"{len(files):,}", slices, f"{len(table):,}", whole, f"{headers:,}", size_of(headers * _HEADER_BYTES)),
    )
    folders = {f"{bucket}/{folder}/": str(series) for series, folder in table["crdc_series_uuid"].items()}
    located: list[RemoteFile] = []

    def search(folder: str) -> None:
        series = folders[folder]
        keys = _keys_by_image(downloads, bucket, folder.removeprefix(f"{bucket}/"), wanted[series])
        for image in sorted(wanted[series] & keys.keys()):
            located.append(files[series, image]._replace(url=f"{bucket}/{quote(keys[image])}"))
        if absent := sorted(wanted[series] - keys.keys()):
            raise RefusedError(f"no file there is image {some(absent, most=2)}")

    try:
        return located, downloads.try_each(list(folders), search, _CONNECTIONS, "series searched")
    except RangeIgnoredError:
        raise InputError(
            f"{bucket}, or a proxy on the way, sends whole files when asked for their start. Finding the slices would "
            f"then take up to {whole}, so the download has stopped. {_OTHER_WAYS}"
        ) from None


def _keys_by_image(downloads: Downloads, bucket: str, prefix: str, wanted: set[str]) -> dict[str, str]:
    """Reads headers until all that is wanted is found. A folder never changes, so what was read is remembered."""
    notes = cache_folder() / "lung" / "idc"
    keys: dict[str, str] = cache_get(notes, (bucket, prefix)) or {}
    if wanted <= keys.keys():
        return keys
    known = set(keys.values())
    try:
        for key in list_keys(downloads, bucket, prefix):
            if key.endswith(".dcm") and key not in known:
                start = downloads.read(f"{bucket}/{quote(key)}", bytes, _HEADER_BYTES)
                # Parsers raise all kinds on damaged bytes, and this file may not be one that is wanted.
                with suppress(Exception):
                    keys[str(read_header(io.BytesIO(start)).SOPInstanceUID)] = key
                if wanted <= keys.keys():
                    break
    finally:
        cache_put(notes, (bucket, prefix), keys)
    return keys
