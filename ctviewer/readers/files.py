"""Enumeration of input files. Archive members are never extracted, so their names never become file system paths."""

import gzip
import io
import os
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple

import xxhash

from ctviewer.errors import InputError
from ctviewer.readers import limits

INCOMPLETE_MARKER_NAME = "incomplete-retrieval.txt"
"""A file that is in a series' directory until all its instances have been retrieved from the PACS."""
PREFIX_BYTE_COUNT = 16_384
"""The size of a scan's first read of each file. Most DICOM headers fit in it."""
GZIP_MAGIC = b"\x1f\x8b"
_TAR_EXTENSIONS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_IGNORED_NAMES = frozenset({INCOMPLETE_MARKER_NAME, ".ds_store", "thumbs.db", "desktop.ini", "__macosx"})


class NotAnImageError(InputError):
    """The file is not an image, such as a report or the viewer program on a disc."""


class FilesChangedError(InputError):
    """The content at a path differs from the content that was scanned."""

    def __init__(self) -> None:
        super().__init__("These files have changed or moved since they were listed. Drop them again to open them.")


@dataclass(frozen=True)
class SkippedFile:
    """A file that could not be opened, with the reason."""

    path: str
    reason: str
    is_non_image: bool = field(default=False, compare=False)
    """The file is not an image, so no image data is missing."""

    def __str__(self) -> str:
        return f"Cannot open {self.path}: {self.reason}."

    @classmethod
    def from_error(cls, path: str, error: Exception) -> SkippedFile:
        """Return an entry for `path` that describes `error`. Parsers and codecs raise many types on corrupt data."""
        if isinstance(error, UnreadableSeriesError):
            return error.skipped
        if isinstance(error, FilesChangedError):
            return cls(path, "it changed while it was being read")
        if isinstance(error, InputError):
            return cls(path, str(error), isinstance(error, NotAnImageError))
        if isinstance(error, MemoryError):
            return cls(path, "there is not enough memory for it")
        if isinstance(error, OSError) and error.strerror:
            return cls(path, error.strerror.lower())
        if isinstance(error, EOFError | zlib.error | zipfile.BadZipFile | gzip.BadGzipFile | tarfile.TarError):
            return cls(path, "it is damaged or truncated")
        return cls(path, "it cannot be decoded: it is damaged, or its format is not supported")


class UnreadableSeriesError(InputError):
    """No slice of a series could be read."""

    def __init__(self, skipped_file: SkippedFile) -> None:
        super().__init__(str(skipped_file))
        self.skipped = skipped_file


class ZipMember(NamedTuple):
    """An entry of an open ZIP archive."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk or in an archive."""

    path: str
    """The path on disk, or the archive's path joined with the member's name."""
    size: int
    zip_member: ZipMember | None = field(default=None, compare=False)
    prefix_hash: int | None = None
    """The hash of the first `PREFIX_BYTE_COUNT` bytes at the time of the scan."""
    is_gzipped: bool = False
    """Reads are decompressed with gzip, and `size` is the decompressed size."""

    @property
    def is_compressed(self) -> bool:
        """Whether seeking requires decompressing all the preceding bytes."""
        return self.is_gzipped or self.zip_member is not None

    def as_decompressed(self) -> File:
        """Return a file that reads the decompressed content of this gzip file. The last four bytes give its size."""
        size = int.from_bytes(self.read(offset=self.size - 4), "little")
        if size > limits.MAX_DEFLATED_BYTES:
            raise InputError(f"it decompresses to more than {limits.MAX_DEFLATED_BYTES >> 20} MiB")
        return replace(self, size=size, prefix_hash=None, is_gzipped=True)

    def with_prefix_hash(self, prefix: bytes) -> File:
        """Return a copy that can be opened only while its first `PREFIX_BYTE_COUNT` bytes equal `prefix`."""
        return replace(self, prefix_hash=xxhash.xxh3_64_intdigest(prefix))

    def open(self) -> IO[bytes]:
        """Return a binary stream. Raises FilesChangedError if the content no longer matches `prefix_hash`."""
        member = self.zip_member
        stream = None
        try:
            stream = member.archive.open(member.info) if member else open(self.path, "rb")  # noqa: SIM115
            if self.is_gzipped:
                with stream, gzip.open(stream) as gzip_stream:
                    stream = io.BytesIO(gzip_stream.read(self.size))
            if self.prefix_hash is None or xxhash.xxh3_64_intdigest(stream.read(PREFIX_BYTE_COUNT)) == self.prefix_hash:
                stream.seek(0)
                return stream
        except zipfile.BadZipFile, zlib.error, EOFError, gzip.BadGzipFile:
            if self.prefix_hash is None:
                raise
        if stream:
            stream.close()
        raise FilesChangedError

    def read(self, byte_count: int = -1, offset: int = 0) -> bytes:
        """Return up to `byte_count` bytes from `offset`; by default, the entire content."""
        with self.open() as stream:
            stream.seek(offset)
            return stream.read(byte_count)

    @property
    def directory(self) -> str:
        return self.path.rpartition(os.sep)[0]

    @property
    def has_incomplete_marker(self) -> bool:
        """Whether the file's directory contains `INCOMPLETE_MARKER_NAME`."""
        if self.zip_member:
            member_directory = self.zip_member.info.filename.rpartition("/")[0]
            return f"{member_directory}/{INCOMPLETE_MARKER_NAME}".lstrip("/") in self.zip_member.archive.NameToInfo
        return Path(self.directory, INCOMPLETE_MARKER_NAME).exists()


def get_disk_path(path: str) -> str:
    """Return the path of the archive that contains `path`, or `path` itself if it is not an archive member."""
    return next((str(candidate) for candidate in (Path(path), *Path(path).parents) if candidate.is_file()), path)


def get_natural_sort_key(text: str) -> list[str | int]:
    """Return a case-insensitive sort key for `text` that orders slice2 before slice10."""
    tokens = re.split(r"([0-9]+)", text.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def find_files(paths: Iterable[str | os.PathLike[str]], skipped_files: list[SkippedFile]) -> list[File]:
    """Return the distinct files under `paths` in natural order. Failures are appended to `skipped_files`."""
    files_by_path: dict[str, File] = {}
    for input_path in paths:
        path = Path(os.path.normpath(Path(input_path).absolute()))
        if path.name.upper() == "DICOMDIR" and path.is_file():
            path = path.parent  # A DICOMDIR represents its entire file-set.
        initial_skipped_count = len(skipped_files)
        has_files = False
        for file in _walk_path(path, skipped_files, set(), 0):
            files_by_path[file.path] = file
            has_files = True
            if len(files_by_path) > limits.MAX_FILES:
                skipped_files.insert(0, SkippedFile(str(path), f"it contains more than {limits.MAX_FILES:,} files"))
                return []
        if not has_files and len(skipped_files) == initial_skipped_count:
            skipped_files.append(SkippedFile(str(path), "it contains no files"))
    return list(files_by_path.values())


def _walk_path(
    path: Path, skipped_files: list[SkippedFile], visited_directories: set[Path], depth: int
) -> Iterator[File]:
    try:
        if path.is_file():
            if path.suffix.lower() == ".zip":
                yield from _iter_zip_members(zipfile.ZipFile(path), path, skipped_files)
            elif path.name.lower().endswith(_TAR_EXTENSIONS):
                yield from _iter_zip_members(_convert_tar_to_zip(path), path, skipped_files)
            else:
                yield File(str(path), path.stat().st_size)
        elif not path.is_dir():
            raise InputError("it is not a file or directory" if path.exists() else "there is no such file or directory")
        elif depth > limits.MAX_DIRECTORY_DEPTH:
            raise InputError(f"it is nested more than {limits.MAX_DIRECTORY_DEPTH} directories deep")
        elif path.resolve() not in visited_directories:  # Symbolic links can form a cycle.
            visited_directories.add(path.resolve())
            children = sorted(path.iterdir(), key=lambda child: get_natural_sort_key(child.name))
            if [child.name for child in children] == [INCOMPLETE_MARKER_NAME]:
                raise InputError("it is a series of which nothing was retrieved")
            for child in children:
                if not _is_ignored(child.name):
                    yield from _walk_path(child, skipped_files, visited_directories, depth + 1)
    except (
        OSError,
        InputError,
        zipfile.BadZipFile,
        tarfile.TarError,
        EOFError,
        zlib.error,
        NotImplementedError,
        UnicodeError,
    ) as error:
        skipped_files.append(SkippedFile.from_error(str(path), error))


def _is_ignored(name: str) -> bool:
    return name.lower() in _IGNORED_NAMES or name.startswith("._")


def _convert_tar_to_zip(path: Path) -> zipfile.ZipFile:
    """Copy the tar archive at `path`, which has no random access, into a ZIP in an anonymous temporary file."""
    temporary_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed, and so deleted, when no member refers to it)
    total_bytes = 0
    with tarfile.open(path, "r|*") as tar_archive, zipfile.ZipFile(temporary_file, "w") as zip_writer:
        for member_index, info in enumerate(tar_archive):
            total_bytes += info.size
            if member_index >= limits.MAX_FILES or total_bytes > limits.MAX_TAR_BYTES:
                limit_text = f"{limits.MAX_TAR_BYTES >> 30} GiB or {limits.MAX_FILES:,} files"
                raise InputError(f"it is over the limit of {limit_text}; extract it first")
            if info.isfile() and (input_stream := tar_archive.extractfile(info)):
                name = info.name.removeprefix("./").encode(errors="replace").decode()
                with zip_writer.open(name, "w", force_zip64=True) as output_stream:
                    shutil.copyfileobj(input_stream, output_stream)
    zip_archive = zipfile.ZipFile(temporary_file)
    zip_archive.filename = str(path)
    weakref.finalize(zip_archive, temporary_file.close)
    return zip_archive


def _iter_zip_members(archive: zipfile.ZipFile, path: Path, skipped_files: list[SkippedFile]) -> Iterator[File]:
    members = [info for info in archive.infolist() if not info.is_dir()]
    sizes = [info.file_size for info in members]
    if len(members) > limits.MAX_FILES:
        raise InputError(f"it contains more than {limits.MAX_FILES:,} files")
    if sum(sizes) > limits.MAX_ZIP_BYTES or max(sizes, default=0) > limits.MAX_ZIP_MEMBER_BYTES:
        raise InputError(
            f"it declares an uncompressed size of {sum(sizes) >> 30:,} GiB, over the limit of "
            f"{limits.MAX_ZIP_BYTES >> 30} GiB in total or {limits.MAX_ZIP_MEMBER_BYTES >> 30} GiB per file"
        )
    if any(info.flag_bits & 1 for info in members):
        raise InputError("it is password-protected; extract it first")
    for info in sorted(members, key=lambda info: get_natural_sort_key(info.filename)):
        components = info.filename.replace("\\", "/").split("/")
        member_path = os.sep.join([str(path), *components])
        if info.filename.lower().endswith((".zip", *_TAR_EXTENSIONS)):
            skipped_files.append(SkippedFile(member_path, "it is a nested archive; extract the outer archive first"))
        elif not any(map(_is_ignored, components)):
            yield File(member_path, info.file_size, ZipMember(archive, info))
