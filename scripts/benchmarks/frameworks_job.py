"""Saves a series of weights through other frameworks' libraries, in a process that has them.

usage: frameworks_job.py FORMAT FOLDER CHECKPOINT...

Each file also gets the losses so far, ahead of the weights where the format allows it. So the
tensors lie at other offsets in every save.
"""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from . import inputs

Arrays = dict[str, Any]


def save_torch(arrays: Arrays, log: str, path: Path) -> None:
    torch.save({"log": log, **{k: torch.from_numpy(v) for k, v in arrays.items()}}, path)


def save_keras(arrays: Arrays, log: str, path: Path) -> None:
    keras = import_module("keras")
    layers = [keras.layers.Layer() for _ in arrays]
    for layer, array in zip(layers, arrays.values()):
        layer.add_weight(array.shape, "zeros", array.dtype.name).assign(array)
    keras.Sequential(layers, name=log).save(path)


def save_hdf5(arrays: Arrays, log: str, path: Path) -> None:
    with import_module("h5py").File(path, "w") as file:
        file["log"] = bytearray(log.encode())
        for name, array in arrays.items():
            file[name.replace(".", "/")] = array


def save_onnx(arrays: Arrays, log: str, path: Path) -> None:
    onnx = import_module("onnx")
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = onnx.helper.make_graph([], "model", [], [], weights)
    onnx.save(onnx.helper.make_model(graph, doc_string=log), path)


def save_gguf(arrays: Arrays, log: str, path: Path) -> None:
    """As in llama.cpp's own files, vectors are fp32 whatever the matrices are."""
    writer = import_module("gguf").GGUFWriter(path, "llama")
    writer.add_description(log)
    for name, array in arrays.items():
        writer.add_tensor(name, array if array.ndim > 1 else array.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_flax(arrays: Arrays, log: str, path: Path) -> None:
    path.write_bytes(import_module("flax.serialization").to_bytes({"log": log, "params": arrays}))


def save_joblib(arrays: Arrays, log: str, path: Path) -> None:
    import_module("joblib").dump({"log": log, "params": arrays}, path)


def save_baselines(arrays: Arrays, log: str, path: Path) -> None:
    """What an algorithm's save() calls."""
    policy = {name: torch.from_numpy(array) for name, array in arrays.items()}
    save = import_module("stable_baselines3.common.save_util").save_to_zip_file
    save(path, data={"log": log}, params={"policy": policy}, pytorch_variables={})


FORMATS: dict[str, tuple[str, Callable[[Arrays, str, Path], None]]] = {
    "torch.save": (".pt", save_torch),
    "Keras": (".keras", save_keras),
    "HDF5": (".h5", save_hdf5),
    "ONNX": (".onnx", save_onnx),
    "GGUF": (".gguf", save_gguf),
    "flax": (".msgpack", save_flax),
    "joblib": (".joblib", save_joblib),
    "stable-baselines3": (".zip", save_baselines),
}


def main() -> None:
    name, folder, *files = sys.argv[1:]
    suffix, save = FORMATS[name]
    losses = []
    for step, file in enumerate(map(Path, files), 1):
        arrays = {k: v.numpy() for k, v in inputs.tensors(inputs.load(file)).items()}
        losses.append(3 / step)
        save(arrays, json.dumps(losses), Path(folder, file.stem + suffix))


if __name__ == "__main__":
    main()
