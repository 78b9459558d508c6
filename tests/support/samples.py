"""Small checkpoints of every format and oddity, for the tests and as seeds for the fuzzers.

`python tests/support/samples.py FOLDER` writes the seeds, in a folder for each fuzzer.
"""

import collections
import functools
import io
import pickle
import struct
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import torch

Pair = collections.namedtuple("Pair", "first second")


class Holder:
    class Inner:
        def __init__(self, tensor):
            self.tensor = tensor

    def __init__(self, **attributes):
        self.__dict__.update(attributes)


class Slotted:
    __slots__ = ("count", "weight")

    def __init__(self, weight):
        self.weight, self.count = weight, 3


class Tagged(torch.Tensor):
    pass


def torch_bytes(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def legacy_bytes(value, **options):
    return torch_bytes(value, _use_new_zipfile_serialization=False, **options)


def numpy_bytes(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def repacked(data, method=zipfile.ZIP_STORED, order=list, edit=lambda name, content: content):
    """The same members, as another zip tool writes them."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", method) as new:
        for name in order(old.namelist()):
            new.writestr(name, edit(name, old.read(name)))
    return file.getvalue()


def noise(dtype, *shape):
    """Random bits, so that NaNs, infinities and subnormals are among them."""
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    return torch.randint(2 if dtype == torch.bool else 256, size, dtype=torch.uint8).view(dtype)


def dtypes_saved_by(save):
    """One tensor of each type that this torch has and that `save` takes."""
    tensors = {}
    for dtype in sorted({d for d in vars(torch).values() if isinstance(d, torch.dtype)}, key=str):
        if str(dtype).startswith("torch.q"):
            continue
        try:
            save({"x": (tensor := noise(dtype, 2, 4))})
        except (KeyError, RuntimeError, TypeError):
            continue
        tensors[str(dtype).removeprefix("torch.")] = tensor
    return tensors


def views():
    base, pair = torch.randn(6, 8), torch.randn(3, dtype=torch.complex64)
    return {
        "base": base,
        "tied": base,
        "transposed": base.t(),
        "rows": base[2:4],
        "column": torch.randn(9, 7)[:, 3],
        "permuted": torch.randn(2, 3, 4).permute(2, 0, 1),
        "expanded": torch.randn(3).expand(4, 3),
        "windows": torch.randn(10).unfold(0, 4, 2),
        "empty": torch.zeros(0, 3),
        "scalar": torch.tensor(7),
        "conjugate": pair.conj(),
        "negative": pair.clone().conj().imag,
    }


def layouts():
    dense = torch.randn(4, 6).relu()
    scales, zeros = torch.rand(4).double() + 0.1, torch.arange(4)
    return {
        "qint8": torch.quantize_per_tensor(dense, 0.1, 3, torch.qint8),
        "qint32": torch.quantize_per_tensor(dense, 0.1, 3, torch.qint32),
        "quint4x2": torch.quantize_per_tensor(dense, 0.1, 3, torch.quint4x2),
        "channels": torch.quantize_per_channel(dense, scales, zeros, 0, torch.quint8),
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "bsc": dense.to_sparse_bsc(2),
        "meta": torch.empty(5, 2, device="meta"),
    }


def network():
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))


def training():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 3)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}


def classes():
    parameter = torch.nn.Parameter(torch.randn(2))
    parameter.note = "kept"
    holder = Holder(weight=torch.randn(2), pair=Pair(torch.randn(1), 2), big=-(3**80), raw=b"\xff")
    holder.child = Holder(parent=holder, bias=torch.randn(3), names={"a"}, score=np.float32(0.5))
    return {
        "holder": holder,
        "slotted": Slotted(torch.randn(2)),
        "tagged": torch.randn(2).as_subclass(Tagged),
        "parameter": parameter,
        "default": collections.defaultdict(list, losses=[torch.randn(1), 0.25]),
        "queue": collections.deque([torch.randn(1)]),
    }


def arrays():
    cube = np.arange(24, dtype="f4").reshape(2, 3, 4)
    return {
        "cube": cube,
        "fortran": np.asfortranarray(cube),
        "rolled": cube.transpose(1, 2, 0),
        "big_endian": cube.astype(">f8"),
        "complex": (cube * 1j + 1).astype(">c8"),
        "unsigned": cube.astype("u2"),
        "truth": cube > 5,
        "long": np.arange(300) * 1000,
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 2)),
    }


def big_endian():
    def swapped(name, content):
        if name.endswith("/byteorder"):
            return b"big"
        return np.frombuffer(content, "u4").byteswap().tobytes() if "/data/" in name else content

    return repacked(torch_bytes(views() | {"scalar": torch.tensor(7.0)}), edit=swapped)


def from_gpu():
    with mock.patch("torch.serialization.location_tag", lambda storage: "cuda:1"):
        return torch_bytes(training())


def configured(value, option):
    from torch.utils.serialization import config

    with config.patch(option):
        return torch_bytes(value)


def zips():
    plain = torch_bytes(training())
    files = {f"protocol{n}.pt": torch_bytes(training(), pickle_protocol=n) for n in range(1, 6)}
    return files | {
        "dtypes.pt": torch_bytes(dtypes_saved_by(torch_bytes)),
        "views.pt": torch_bytes(views()),
        "layouts.pt": torch_bytes(layouts()),
        "classes.pt": torch_bytes(classes()),
        "inner_class.pt": torch_bytes(Holder.Inner(torch.randn(2)), pickle_protocol=4),
        "module.pt": torch_bytes(network()),
        "sparse.pt": torch_bytes(layouts()["coo"]),
        "lone.pt": torch_bytes(torch.randn(3)),
        "arrays.pt": torch_bytes(arrays()),
        "gpu.pt": from_gpu(),
        "big_endian.pt": big_endian(),
        "no_crc.pt": configured(training(), {"save.compute_crc32": False}),
        "aligned.pt": configured(network().state_dict(), {"save.storage_alignment": 1024}),
        "script.pt": torch.jit.script(network()).save_to_buffer(),
        "reordered.pt": repacked(plain, order=lambda names: names[::-1]),
        "deflated.pt": repacked(plain, zipfile.ZIP_DEFLATED),
        "deflated_arrays.pt": repacked(torch_bytes(arrays()), zipfile.ZIP_DEFLATED),
        "stored.npz": numpy_bytes(np.savez, **arrays()),
        "deflated.npz": numpy_bytes(np.savez_compressed, **arrays(), words=np.array(["a", "bc"])),
    }


def pickles():
    files = {
        "legacy_views.pt": legacy_bytes(views()),
        "legacy_layouts.pt": legacy_bytes(layouts()),
        "legacy_module.pt": legacy_bytes(network()),
        "legacy_lone.pt": legacy_bytes(torch.randn(2, 2).t()),
        "lone.pkl": pickle.dumps(torch.randn(2), 2),
        "classes.pkl": pickle.dumps(classes()),
        "plain.pkl": pickle.dumps({"step": 1, (1, "a"): [None, 2.5, frozenset([1])]}),
    }
    for n in range(1, 6):
        files[f"legacy{n}.pt"] = legacy_bytes(training(), pickle_protocol=n)
        files[f"tensors{n}.pkl"] = pickle.dumps(network().state_dict(), n)
        files[f"arrays{n}.pkl"] = pickle.dumps(arrays(), n)
    return files


def npys():
    odd = {
        "words": np.asfortranarray([["a", "bc"], ["def", ""]]),
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "records": np.ones(3, [("x", "f4", (2,)), ("y", "i1")]),
        "objects": np.array([{"a": 1}, None]),
    }
    return {f"{name}.npy": numpy_bytes(np.save, array) for name, array in (arrays() | odd).items()}


def safetensors_files():
    save = safetensors.torch.save
    return {
        "dtypes.safetensors": save(dtypes_saved_by(lambda x: safetensors.torch.load(save(x)))),
        "model.safetensors": save(network().state_dict(), {"format": "pt", "é": "\n"}),
        "empty.safetensors": save({"empty": torch.zeros(0), 'é/"': torch.tensor(1.0)}),
    }


def save_distributed(state, folder, zstd=False, as_safetensors=False):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._extension import ZStandard
    from torch.distributed.checkpoint.filesystem import SerializationFormat as Format

    writer = dcp.FileSystemWriter(
        folder,
        _extensions=[ZStandard()] if zstd else [],
        serialization_format=Format.SAFETENSORS if as_safetensors else Format.TORCH_SAVE,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dcp.save(state, storage_writer=writer, no_dist=True)


@functools.cache
def by_parser():
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            "zip": zips(),
            "pickle": pickles(),
            "npy": npys(),
            "safetensors": safetensors_files(),
        }


def indexed(index, shard):
    return struct.pack("<H", len(index)) + index + shard


def distributed_seed(save):
    with tempfile.TemporaryDirectory() as saved:
        save(Path(saved))
        files = sorted(Path(saved).iterdir())
        return indexed(files[0].read_bytes(), files[1].read_bytes())


def write_seeds(folder):
    from containers import fuzz_seeds
    from sharded import grid, save_boxes

    state = {"weight": torch.randn(2, 2), "list": [{"step": 1}]}
    distcp = {
        f"two{zstd:d}{shared:d}": distributed_seed(
            functools.partial(save_distributed, state, zstd=zstd, as_safetensors=shared)
        )
        for zstd in (False, True)
        for shared in (False, True)
    }
    boxes = {"w": (torch.randn(3, 4), grid([0, 1, 3], [0, 2, 4]))}
    index = b'{"weight_map": {"a": "0.bin", "b": "0.bin"}}'
    tensors = {"a": torch.ones(2), "b": torch.ones(1, 2)}
    joined = distcp | {
        "grid": distributed_seed(lambda saved: save_boxes(saved, boxes, files=1)),
        "bin": indexed(index, torch_bytes(tensors)),
        "safetensors": indexed(index, safetensors.torch.save(tensors)),
    }
    seeds = by_parser() | fuzz_seeds() | {"distcp": distcp, "joined": joined}
    for parser, files in seeds.items():
        short = min(files.values(), key=len)
        (folder / parser).mkdir(parents=True, exist_ok=True)
        for name, data in (files | {"torn": short + short[:-9] + short}).items():
            (folder / parser / name).write_bytes(data)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
