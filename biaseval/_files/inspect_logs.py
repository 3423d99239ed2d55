"""Reads the samples in an Inspect `.eval` log, which is a zip archive of JSON files."""

import copy
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from biaseval._files.json_files import parse_json
from biaseval._files.source import DAMAGED_ZIP, MAX_UNPACKED_BYTES, Record, SourceFile
from biaseval.errors import DatasetError

# A sample also holds every event of its run, so it may be far longer than other rows.
MAX_SAMPLE_BYTES = 128_000_000
_MAX_RATIO = 200  # large logs are allowed, if they are not mostly one repeated byte
_ZSTANDARD = 93
# Python unpacks bzip2 and LZMA with no bound on the result, and Inspect writes neither.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD)


def is_inspect_log(source: SourceFile) -> bool:
    with suppress(*DAMAGED_ZIP), zipfile.ZipFile(source.path) as archive:
        return not {"header.json", "_journal/start.json"}.isdisjoint(archive.namelist())
    return source.path.suffix.lower() == ".eval"


def read_inspect_log(source: SourceFile) -> Iterator[Record | DatasetError]:
    """A record for each sample, in the order of their ids."""
    try:
        archive = zipfile.ZipFile(source.path)
    except DAMAGED_ZIP as error:
        raise DatasetError(
            f"{source.label} can't be read as an Inspect log ({error}). It may be cut off."
        ) from None
    with archive:
        # A sample that was run again is in the archive twice, and the last one counts.
        samples = {
            member.filename: member
            for member in archive.infolist()
            if member.filename.startswith("samples/") and member.filename.endswith(".json")
        }
        limit = max(MAX_UNPACKED_BYTES, source.path.stat().st_size * _MAX_RATIO)
        if sum(member.file_size for member in samples.values()) > limit:
            raise DatasetError(
                f"{source.label} unpacks to more than the limit of {limit:,} bytes. "
                "Convert it with: inspect log convert --to json"
            )
        for name in sorted(
            samples, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)
        ):
            yield _sample(archive, samples[name], f"{source.label}, {name}")


def _sample(archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: str) -> Record | DatasetError:
    try:
        fields = parse_json(_unpacked(archive, member).decode("utf-8-sig"), place)
    except DatasetError as fault:
        return fault
    except (ValueError, *DAMAGED_ZIP) as error:
        return DatasetError(f"{place}: the sample can't be read ({error}).")
    if not isinstance(fields, dict):
        return DatasetError(f"{place}: the sample is not a JSON object.")
    return Record(fields, place)


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """The member's bytes. No more is unpacked than the size that it declares."""
    if member.file_size > MAX_SAMPLE_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_SAMPLE_BYTES:,} bytes")
    if member.flag_bits & 1:
        raise ValueError("it is encrypted")
    if member.compress_type not in _METHODS:
        raise ValueError(f"its compression method is {member.compress_type}, not Deflate or zstd")
    if member.compress_type != _ZSTANDARD:
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    import zstandard

    # Before Python 3.14 zipfile lacks this method, so ask it for the bytes as they are stored.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    try:
        with archive.open(stored) as file:
            reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            data = reader.read(member.file_size + 1)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
        raise ValueError("its size or checksum is wrong")
    return data
