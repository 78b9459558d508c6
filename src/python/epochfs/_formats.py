"""Writes a state in the format that a file's extension asks for."""

from __future__ import annotations

import ctypes
import io
import json
import os
import sys
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ._library import lib

Serializer = Callable[..., None]


@contextmanager
def unmasked() -> Iterator[None]:
    """Raises what a file raised, in place of the failure that torch makes of it."""
    outer = sys.exc_info()[1]
    try:
        yield
    except (RuntimeError, SystemError) as error:
        cause: BaseException | None = error
        while cause is not outer and isinstance(cause, RuntimeError | SystemError):
            cause = cause.__cause__ or cause.__context__
        if cause is None or cause is outer:
            raise
        raise cause from None


def write_torch(state: Any, file: Any, **options: Any) -> None:
    import torch

    sink = SimpleNamespace(write=file.write, flush=file.flush, seek=file.seek)
    try:
        with unmasked():
            torch.save(state, sink, **options)
    finally:
        # An interrupted writer ends its zip when it is freed, and aborts the process if that fails.
        sink.write = len


def write_npy(array: Any, file: Any) -> None:
    import numpy

    numpy.save(file, array, allow_pickle=False)


def write_npz(arrays: Mapping[str, Any], file: Any) -> None:
    # numpy.savez would take the keys "file" and "allow_pickle" for its own arguments.
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                write_npy(array, member)


def _elements(tensor: Any) -> tuple[Any, int]:
    """A copy, if need be, that is row-major and in this machine's memory, and where that lies."""
    if hasattr(tensor, "data_ptr"):
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return tensor, tensor.data_ptr()
    array = tensor.astype(tensor.dtype.newbyteorder("<"), order="C", copy=False)
    return array, array.ctypes.data


def _describe(key: Any, tensor: Any, offset: int) -> dict[str, Any]:
    dtype = getattr(tensor, "dtype", None)
    name = getattr(dtype, "name", str(dtype).removeprefix("torch."))
    code = lib.epochfs_safetensors_dtype(name.encode())
    if not isinstance(key, str) or key == "__metadata__" or not code:
        raise ValueError(f"safetensors holds only named tensors, and {key!r} is none: use .pt")
    end = offset + tensor.nbytes
    return {"dtype": code.decode(), "shape": list(tensor.shape), "data_offsets": [offset, end]}


def write_safetensors(
    tensors: Mapping[str, Any], file: Any, metadata: Mapping[str, str] | None = None
) -> None:
    """The safetensors library writes only to a path or to bytes, which would copy every tensor."""
    if not all(isinstance(text, str) for pair in (metadata or {}).items() for text in pair):
        raise ValueError("the metadata of safetensors maps text to text")
    header: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
    # The widest elements come first, so that all are aligned.
    ordered = sorted(tensors.items(), key=lambda pair: -getattr(pair[1], "itemsize", 0))
    offset = 0
    for key, tensor in ordered:
        header[key] = _describe(key, tensor, offset)
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for key, tensor in ordered:
        kept, address = _elements(tensor)
        if tensor.nbytes and not (address and kept.nbytes == tensor.nbytes):
            raise ValueError(f"{key!r} does not hold its own elements: use .pt")
        if tensor.nbytes:
            file.write((ctypes.c_char * tensor.nbytes).from_address(address))


def serializer_for(name: str) -> Serializer:
    by_extension: dict[str, Serializer] = {
        ".safetensors": write_safetensors,
        ".npy": write_npy,
        ".npz": write_npz,
    }
    return by_extension.get(os.path.splitext(name)[1].lower(), write_torch)


class Copy(io.RawIOBase):
    """A file in memory, which gives that back while it is written out."""

    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(piece := bytes(data))
        return len(piece)

    def write_to(self, file: Any) -> None:
        while self._pieces:
            file.write(self._pieces.popleft())
