"""A SHA-256 of a whole file, kept after its end, where HDF5 does not look.

It can be checked before HDF5 parses anything, which matters because HDF5 can hang or crash on a
damaged file.
"""

import hashlib
import os
from typing import BinaryIO

_MARK = b"\nbnn_ppl sha256\n"
_TRAILER_BYTES = len(_MARK) + hashlib.sha256().digest_size
_BLOCK_BYTES = 2**20


def append(file: BinaryIO) -> None:
    """End the file with the checksum of all that it holds."""
    file.write(_MARK + _digest(file, file.seek(0, os.SEEK_END)))


def verify(file: BinaryIO) -> bool:
    """Tell whether the file ends with a checksum, and raise `ValueError` if that is wrong."""
    length = file.seek(max(file.seek(0, os.SEEK_END) - _TRAILER_BYTES, 0))
    trailer = file.read()
    if not trailer.startswith(_MARK):
        return False
    if trailer != _MARK + _digest(file, length):
        raise ValueError("its checksum does not match")
    return True


def _digest(file: BinaryIO, length: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, length, _BLOCK_BYTES):
        digest.update(file.read(min(_BLOCK_BYTES, length - start)))
    return digest.digest()
