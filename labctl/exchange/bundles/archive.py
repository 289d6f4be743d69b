"""The zip file of a bundle: members go in with their hashes, and come out checked and within limits."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from labctl.errors import LabctlError, require_known_format
from labctl.exchange.bundles.manifest import FORMAT, FORMAT_VERSION, MANIFEST, Manifest
from labctl.wording import file_size

MAX_BUNDLE_BYTES = 20_000_000_000
# Saved frames are copied as a stream. Every other member is read into memory.
MAX_MEMBER_BYTES = 1_000_000_000
MAX_JSON_BYTES = 100_000_000
# Compression keeps a usual bundle small enough to mail. In a larger one it would take most of the time.
COMPRESSED_UP_TO_BYTES = 50_000_000
CHUNK_BYTES = 1 << 20
# zipfile cannot stop any other method from unpacking more than a member says that it holds.
COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def require_within(size_bytes: int, limit_bytes: int, subject: str, remedy: str = "") -> None:
    """Raises LabctlError, which starts with `subject` and ends with `remedy`, if a size is over its limit."""
    if size_bytes > limit_bytes:
        message = f"{subject} takes {file_size(size_bytes)}, and the limit is {file_size(limit_bytes)}."
        raise LabctlError(f"{message} {remedy}".strip())


def _chunks_of(source: IO[bytes]) -> Iterator[bytes]:
    while chunk := source.read(CHUNK_BYTES):
        yield chunk


def _copy_and_hash(chunks: Iterator[bytes], target: IO[bytes] | None) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        if target is not None:
            target.write(chunk)
    return digest.hexdigest()


class BundleWriter:
    """Adds members to an open zip file. `sha256` has the hash of each so far, by its name."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._size_bytes = 0
        self.sha256: dict[str, str] = {}

    def add(self, member: str, content: bytes, *, compress: bool = True) -> str:
        """Adds `content` unless `member` is there already, and returns `member`.

        Raises:
            LabctlError: The member or the bundle would be over its limit.
        """
        if member not in self.sha256:
            require_within(len(content), MAX_MEMBER_BYTES, f"The bundle's {member}")
            self._count(len(content))
            is_small = self._size_bytes <= COMPRESSED_UP_TO_BYTES
            method = zipfile.ZIP_DEFLATED if compress and is_small else zipfile.ZIP_STORED
            self._archive.writestr(member, content, method, compresslevel=1)
            self.sha256[member] = hashlib.sha256(content).hexdigest()
        return member

    def add_file(self, member: str, path: Path) -> str:
        """Adds a file of any size as it is, and returns `member`. It raises as `add` does."""
        self._count(path.stat().st_size)
        entry = zipfile.ZipInfo.from_file(path, member, strict_timestamps=False)
        with path.open("rb") as source, self._archive.open(entry, "w") as target:
            self.sha256[member] = _copy_and_hash(_chunks_of(source), target)
        return member

    def _count(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        require_within(self._size_bytes, MAX_BUNDLE_BYTES, "The bundle", "Add --without-frames.")


class BundleReader:
    """Reads the members of the open bundle at `path`. `manifest` says what they are.

    Its methods raise LabctlError for a member that is missing, too large, or not as it was exported.

    Raises:
        LabctlError: The file is not a bundle, is damaged or too large, or is from a newer labctl.
    """

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        self._members = _members_beside_manifest(path, archive)
        self.size_bytes = sum(member.file_size for member in self._members.values())
        require_within(self.size_bytes, MAX_BUNDLE_BYTES, f"Unpacked, {path}")
        self._nested_bytes = 0
        self.manifest = self._read_manifest()

    @contextmanager
    def checking(self, member: str) -> Iterator[None]:
        """Turns any failure to make sense of `member` inside the block into a LabctlError of one line.

        Decoders meet a damaged file with almost any exception, so all of them are caught.
        """
        try:
            yield
        except (LabctlError, MemoryError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise LabctlError(
                f"{self.path} is damaged, in {member!r} ({cause}). Copy or export it again."
            ) from error

    def label(self, member: str) -> Path:
        """Returns what a message calls a member. It is never opened."""
        return Path(f"{self.path}, {member!r},")

    def read(self, member: str, max_bytes: int = MAX_MEMBER_BYTES) -> bytes:
        """Returns a member's content."""
        require_within(self._entry(member).file_size, max_bytes, str(self.label(member)))
        content = io.BytesIO()
        self.copy(member, content)
        return content.getvalue()

    def read_npz(self, member: str) -> io.BytesIO:
        """Returns a member that is itself a zip file, once it is known to unpack within the limits."""
        content = io.BytesIO(self.read(member))
        subject = f"Unpacked, {self.label(member)}"
        with self.checking(member), zipfile.ZipFile(content) as nested:
            entries = nested.infolist()
            size_bytes = sum(entry.file_size for entry in entries)
            require_within(size_bytes, MAX_MEMBER_BYTES, subject)
            self._nested_bytes += size_bytes
            require_within(self._nested_bytes, MAX_BUNDLE_BYTES, f"Unpacked, {self.path}")
            for entry in entries:
                if entry.filename.endswith(".json"):
                    require_within(entry.file_size, MAX_JSON_BYTES, subject)
                with _opened(nested, entry) as stream:
                    _copy_and_hash(_chunks_of(stream), None)
        content.seek(0)
        return content

    def verify(self, member: str) -> None:
        """Checks a member of any size against its hash."""
        self.copy(member, None)

    def copy(self, member: str, target: IO[bytes] | None) -> None:
        """Writes a member of any size into `target`, and checks it against its hash."""
        digest = _copy_and_hash(self._chunks(member), target)
        with self.checking(member):
            if digest != self.manifest.sha256.get(member):
                raise ValueError("it has changed since it was exported")

    def _chunks(self, member: str) -> Iterator[bytes]:
        with self.checking(member), _opened(self._archive, self._entry(member)) as stream:
            yield from _chunks_of(stream)

    def _entry(self, member: str) -> zipfile.ZipInfo:
        if member not in self._members:
            raise LabctlError(f"{self.path} is incomplete: it lacks {member!r}. Copy or export it again.")
        return self._members[member]

    def _read_manifest(self) -> Manifest:
        require_within(self._entry(MANIFEST).file_size, MAX_JSON_BYTES, str(self.label(MANIFEST)))
        with self.checking(MANIFEST):
            values = json.loads(b"".join(self._chunks(MANIFEST)))
            if not isinstance(values, dict) or values.get("format") != FORMAT:
                raise LabctlError(f"{self.path} is not a bundle: its {MANIFEST} is another program's.")
            require_known_format(self.path, values["format_version"], FORMAT_VERSION)
            return Manifest.parse(values, f"{self.path} is damaged, in {MANIFEST}")


@contextmanager
def open_bundle(path: Path) -> Iterator[BundleReader]:
    """Yields a reader of the bundle at `path`. It raises as `BundleReader` does, or if there is no file."""
    if path.is_dir():
        raise LabctlError(f"{path} is a folder. Give the bundle's zip file, or zip this folder again.")
    try:
        archive = zipfile.ZipFile(path)
    except (FileNotFoundError, PermissionError) as error:
        raise LabctlError(f"Cannot read {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise _cut_short_error(path) from error
    with archive:
        yield BundleReader(path, archive)


def _cut_short_error(path: Path) -> LabctlError:
    return LabctlError(f"{path} is not a zip file, or it has been cut short. Copy or export it again.")


def _opened(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise ValueError("it needs a password, which labctl cannot use")
    if entry.compress_type not in COMPRESSIONS:
        raise ValueError("it is compressed by another method than Deflate")
    return archive.open(entry)


def _members_beside_manifest(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """A bundle that was unpacked and zipped again may lie in a folder, and have Windows' separators."""
    entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    manifests = [name for name in entries if name.rpartition("/")[2] == MANIFEST]
    if len(manifests) > 1:
        raise LabctlError(f"{path} holds {len(manifests)} bundles. Import each from a zip file of its own.")
    if not manifests and entries and min(entry.header_offset for entry in entries.values()) > 0:
        # Without the bundle's own directory, zipfile has found that of an npz file inside it.
        raise _cut_short_error(path)
    if not manifests:
        hint = "Make one with `labctl bundle export`."
        if any(name.endswith(".npy") for name in entries):
            hint = "If it is a mask, use `labctl masks import`."
        raise LabctlError(f"{path} is not a bundle, since it has no {MANIFEST}. {hint}")
    folder = manifests[0].removesuffix(MANIFEST)
    return {name.removeprefix(folder): entry for name, entry in entries.items() if name.startswith(folder)}
