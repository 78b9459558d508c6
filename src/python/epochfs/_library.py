"""The parts of epochfs.h that the package uses, declared for ctypes."""

import ctypes
import os
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_long,
    c_size_t,
    c_ssize_t,
    c_uint,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from ._urls import redact

PATH_MAX = 4096
DELTA_AUTO = c_uint(-1).value
LATEST = -1
UPDATE, FILES_ONLY = 1, 2
ALL_SAVES, CHECK_TENSORS, FOLLOW = 1, 2, 8
RECURSIVE = 1
REPLACE = 1
DRY_RUN = 1
AS_SAVED, AS_ELEMENTS, AS_PT, AS_NPY = range(4)


def _fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    return [(name, kind) for names, kind in groups for name in names.split()]


class Options(Structure):
    _fields_ = _fields(
        ("read_only create compress atomic_saves list_views local_lock", c_bool),
        ("delta threads", c_uint),
        ("cache at_commit", c_uint64),
        ("at_time", c_int64),
        ("history", c_int64 * 2),
        ("warn changed progress context", c_void_p),
        ("parity", c_uint64),
        ("reserved", c_uint64 * 7),
    )


class Stat(Structure):
    _fields_ = _fields(
        ("node size allocated", c_uint64),
        ("mode links uid gid flags", c_uint32),
        ("atime mtime ctime", c_long * 2),
    )


Progress = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint64)


class CopyOptions(Structure):
    _fields_ = _fields(
        ("flags new_mode", c_uint32),
        ("progress", Progress),
        ("problem context", c_void_p),
        ("reserved", c_uint64 * 8),
    )


class Synced(Structure):
    _fields_ = _fields(
        ("copied commit", c_uint64), ("replaced", c_bool), ("reserved", c_uint64 * 5)
    )


class ThinRules(Structure):
    _fields_ = _fields(
        ("rest folder", c_char_p),
        ("last every", c_uint64),
        ("best", c_char_p),
        ("flags", c_uint32),
        ("reserved", c_uint64 * 6),
    )


class ThinnedSave(Structure):
    _fields_ = _fields(
        ("label", c_char_p),
        ("number", c_uint64),
        ("becomes note", c_char_p),
        ("before after", c_uint64),
        ("changed retired", c_bool),
        ("reserved", c_uint64 * 4),
    )


class Thinned(Structure):
    _fields_ = _fields(
        ("saves changed before after", c_uint64),
        ("needs_compact", c_bool),
        ("reserved", c_uint64 * 4),
    )


class Metric(Structure):
    _fields_ = _fields(("name", c_char_p), ("value", c_double))


class SaveInfo(Structure):
    """The library allocates it, so what follows these members is left out."""

    _fields_ = _fields(
        ("folder series", c_char_p),
        ("number", c_uint64),
        ("epoch step", c_double),
        ("time", c_int64),
        ("paths", POINTER(c_char_p)),
        ("path_count", c_size_t),
        ("view", c_char_p),
        ("size", c_uint64),
        ("stored nonfinite", c_int64),
        ("metrics", POINTER(Metric)),
        ("metric_count", c_size_t),
        ("complete retired thinned", c_bool),
        ("label lasting", c_char_p),
        ("oldest newest", c_int64),
    )


class Item(Structure):
    _fields_ = _fields(
        ("format flaw", c_char_p),
        ("key", c_void_p),
        ("key_size", c_size_t),
        ("dtype", c_char_p),
        ("shape", POINTER(c_uint64)),
        ("rank", c_size_t),
        ("whole plain array record", c_bool),
        ("reserved", c_uint64 * 6),
    )


_AT, _TEXT, _NODE = c_void_p, c_char_p, c_uint64

# Each has its result, and then its parameters. Calls release the GIL.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "version": (_TEXT,),
    "error": (_TEXT,),
    "options_init": (None, _AT),
    "options_parse": (c_int, _AT, _TEXT),
    "warnings_new": (c_int, _AT),
    "warnings_take": (c_bool, _AT, _AT, c_size_t),
    "warnings_free": (None, _AT),
    "open": (c_int, _TEXT, _AT, _AT),
    "open_merged": (c_int, _AT, c_size_t, _AT, _AT),
    "close": (c_int, _AT),
    "sync": (c_int, _AT),
    "sync_copy": (c_int, _TEXT, _TEXT, _AT, c_uint, _AT),
    "refresh": (c_int, _AT),
    "resolve": (c_int, _AT, _TEXT, c_bool, _AT),
    "forget": (None, _AT, _NODE, c_uint64),
    "read_folder": (c_ssize_t, _AT, _TEXT, _AT, c_size_t),
    "make_folders": (c_int, _AT, _TEXT, c_uint32),
    "rmdir": (c_int, _AT, _NODE, _TEXT),
    "rename": (c_int, _AT, _NODE, _TEXT, _NODE, _TEXT, c_uint),
    "remove": (c_int, _AT, _AT, c_size_t, c_uint, _AT),
    "open_path": (c_int, _AT, _TEXT, c_int, c_uint32, _AT, _AT),
    "file_size": (c_uint64, _AT),
    "file_read": (c_ssize_t, _AT, _AT, c_size_t, c_uint64),
    "file_write": (c_int, _AT, _AT, c_size_t, c_uint64),
    "file_truncate": (c_int, _AT, c_uint64),
    "file_close": (c_int, _AT),
    "file_abandon": (None, _AT),
    "import": (c_int, _AT, _AT, c_size_t, _TEXT, _AT),
    "export": (c_int, _AT, _TEXT, _TEXT, _AT),
    "source_record": (c_int, _AT, _TEXT, _AT, c_uint, _AT, _AT),
    "saves_open": (c_int, _AT, _TEXT, c_uint, _AT),
    "saves_next": (c_int, _AT, _AT),
    "saves_close": (None, _AT),
    "thin_open": (c_int, _AT, _AT, _AT),
    "thin_next": (c_int, _AT, _AT, _AT),
    "thin_close": (None, _AT),
    "find_save": (c_int, _AT, c_int64, _AT, c_size_t),
    "set_pattern": (c_int, _AT, _TEXT),
    "checkpoint_open": (c_int, _AT, _TEXT, _AT, _AT),
    "checkpoint_close": (None, _AT),
    "checkpoint_names": (c_ssize_t, _AT, _AT, c_size_t),
    "checkpoint_item": (c_int, _AT, _TEXT, _AT),
    "checkpoint_file": (c_int, _AT, _TEXT, c_int, _AT),
    "safetensors_dtype": (_TEXT, _TEXT),
}

lib = ctypes.CDLL(
    os.environ.get("EPOCHFS_LIBRARY") or str(Path(__file__).with_name("libepochfs.so"))
)
for _name, (_result, *_parameters) in _FUNCTIONS.items():
    _function = getattr(lib, f"epochfs_{_name}")
    _function.restype, _function.argtypes = _result, _parameters

AnyPath = str | os.PathLike[str]


def check(result: int | None, about: AnyPath | None = None) -> int:
    """Raises the OSError that a negative result stands for, with the library's message."""
    if result and result < 0:
        message = lib.epochfs_error().decode(errors="backslashreplace")
        raise OSError(-result, message, None if about is None else redact(os.fsdecode(about)))
    return result or 0


def encode(name: AnyPath) -> bytes:
    encoded = os.fsencode(name)
    if b"\0" in encoded:  # The library would see only what comes before it.
        raise ValueError(f"embedded null byte in {redact(os.fsdecode(name))!r}")
    return encoded


def encode_all(names: list[Any]) -> ctypes.Array[c_char_p]:
    """An array of strings, with a NULL after them."""
    return (c_char_p * (len(names) + 1))(*map(encode, names))


class _Buffer(Structure):
    """Python's Py_buffer."""

    _fields_ = _fields(("address", c_void_p), ("rest", c_void_p * 10))


_get_buffer = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, _AT, c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, _AT)(("PyBuffer_Release", ctypes.pythonapi))


def address_of(view: memoryview) -> int:
    """Where contiguous bytes lie, for as long as `view` lives. ctypes knows only writable ones."""
    buffer = _Buffer()
    _get_buffer(view, ctypes.byref(buffer), 0)
    address = buffer.address or 0
    _release_buffer(ctypes.byref(buffer))
    return address
