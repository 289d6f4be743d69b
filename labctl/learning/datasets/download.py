"""Fetches a release's files, and keeps only those whose checksum is right."""

import os
from pathlib import Path
from zipfile import ZipFile

from labctl.files import write_file
from labctl.learning.datasets.catalogue import PublishedDataset

TIMEOUT_S = 15


class DownloadError(Exception):
    """A download failed. The message is a clause that says why."""


def download(release: PublishedDataset, names: list[str], folder: Path) -> None:
    """Downloads the files of `release` that are called `names` into `folder`.

    Raises DownloadError if LABCTL_OFFLINE is set, the server cannot be reached, or a checksum is wrong.
    """
    if os.environ.get("LABCTL_OFFLINE"):
        raise DownloadError("LABCTL_OFFLINE is set")
    if release.url.endswith(".zip"):
        # The archive stays, since it holds the other splits too.
        with ZipFile(_fetch(release.url, release.md5s[0], folder)) as archive:
            members = {Path(member).name: member for member in archive.namelist()}
            for name in names:
                write_file(folder / name, archive.read(members[name]))
    else:
        for name in names:
            _fetch(release.url + name, release.md5s[release.files.index(name)], folder)


def _fetch(url: str, md5: str, folder: Path) -> Path:
    import pooch

    name = url.rpartition("/")[2]
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_S, chunk_size=1 << 16)
    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", name, folder, downloader=downloader))
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status:
            raise DownloadError(f"HTTP {status}") from error
        raise DownloadError(error.strerror or "the server cannot be reached") from error
    except ValueError as error:
        raise DownloadError("what arrived has the wrong checksum") from error
