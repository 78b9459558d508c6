"""Writes the files that hold torch's tensors in some other way than torch.save does today."""

import io
import pickle
import struct
import tarfile
import warnings
import zipfile

import torch
import zstandard

from samples import legacy_bytes, torch_bytes

# The pickles of the magic number, the version and the system, which start every legacy file.
LEGACY_START = b"".join(
    pickle.dumps(value, 2)
    for value in (
        torch.serialization.MAGIC_NUMBER,
        torch.serialization.PROTOCOL_VERSION,
        {"protocol_version": torch.serialization.PROTOCOL_VERSION},
    )
)


def exported_bytes(module, *inputs, **options):
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, inputs), file, **options)
    return file.getvalue()


def package_bytes(pickles, binaries=None):
    """Both map a package and a resource, joined by a slash, to what is saved there."""
    file = io.BytesIO()
    with torch.package.PackageExporter(file) as exporter:
        exporter.extern("**")
        for path, content in (binaries or {}).items():
            exporter.save_binary(*path.split("/"), content)
        for path, value in pickles.items():
            exporter.save_pickle(*path.split("/"), value)
    return file.getvalue()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zip_bytes(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tar_bytes(members, format=tarfile.PAX_FORMAT, mode="w", pax_headers=None):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=format) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.pax_headers = len(content), pax_headers or {}
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def zstd_bytes(data):
    """One frame that does not state the size of its content, as torch writes it."""
    compressor = zstandard.ZstdCompressor().compressobj()
    return compressor.compress(data) + compressor.flush()


class StorageView:
    """A range of the elements of a flat float tensor, or with no range all of it."""

    def __init__(self, whole, *offset_and_count):
        self.whole, self.range = whole, offset_and_count


class OldTensor:
    def __init__(self, view, offset, shape, strides):
        self.arguments = view, offset, shape, strides

    def __reduce__(self):
        return torch._utils._rebuild_tensor, self.arguments


def legacy_with_views(value):
    """As torch 0.3 saved it. Today's torch still loads views, but can no longer make them."""
    file, wholes = io.BytesIO(), {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, view):
            if not isinstance(view, StorageView):
                return None
            wholes[key := str(id(view.whole))] = view.whole
            place = (str(id(view)), *view.range) if view.range else None
            return "storage", torch.FloatStorage, key, "cpu", view.whole.numel(), place

    Pickler(file, 2).dump(value)
    data = (struct.pack("<Q", whole.numel()) + whole.numpy().tobytes() for whole in wholes.values())
    return LEGACY_START + file.getvalue() + pickle.dumps(list(wholes), 2) + b"".join(data)


def flat_weights():
    """Tensors in views of one flat buffer, as cuDNN's recurrent layers had them."""
    flat = torch.randn(100)
    view = StorageView(flat, 40, 30)
    return {
        "weight": OldTensor(view, 2, (4, 5), (5, 1)),
        "transposed": OldTensor(view, 0, (5, 6), (1, 5)),
        "last": OldTensor(StorageView(flat, 97, 3), 0, (3,), (1,)),
        "whole": OldTensor(StorageView(flat), 0, (100,), (1,)),
        "other": OldTensor(StorageView(torch.randn(9), 1, 8), 1, (7,), (1,)),
    }


def listed(members, skip=0):
    """Members as tests/fuzz/members.h reads them, without the first `skip` folders of each."""
    return b"".join(
        name.split("/", skip)[-1].encode() + b"\n" + content + b"\n--\n"
        for name, content in members.items()
    )


def fuzz_seeds():
    state = {"w": torch.randn(2, 3).t(), "b": torch.ones(2).bfloat16(), "step": 1}
    model = torch.nn.Linear(2, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = members_of(exported_bytes(model, torch.ones(2)))
        package = members_of(package_bytes({"a.b/state": state, "a/model.pkl": model}))
        traced = members_of(package_bytes({"a/traced.pkl": torch.fx.symbolic_trace(model)}))
    program = {k: v if "/data/" in k else b"{}" for k, v in program.items() if "sample" not in k}
    pickled = {
        name: torch_bytes(torch.ones(2)) if name.endswith("_0") else content
        for name, content in program.items()
    }
    pickled = {k: v.replace(b'pickle": false', b'pickle": true', 1) for k, v in pickled.items()}
    older = {"a/data/weights/model.pt": torch_bytes(state), "a/models/model.json": b"{}"}
    files = {"./a/b.pt": torch_bytes(state), "a/c": legacy_bytes(state), "notes": b"text"}
    long_name = {"n" * 120: legacy_bytes(state)}
    return {
        "pt2": {
            "raw": listed(program, 1),
            "pickled": listed(pickled, 1),
            "older": listed(older, 1),
        },
        "package": {"state": listed(package, 1), "traced": listed(traced, 1)},
        "bundle": {
            "listed": listed(files),
            "zip": zip_bytes(files),
            "pax": tar_bytes(long_name, pax_headers={"size": str(len(legacy_bytes(state)))}),
            "gnu": tar_bytes(long_name, tarfile.GNU_FORMAT),
        },
        "zstd": {
            "plain": torch_bytes(state),
            "frames": zstd_bytes(b"") + zstd_bytes(torch_bytes(state)) * 2,
        },
        "legacy": {"views": legacy_with_views(flat_weights()).removeprefix(LEGACY_START)},
    }
