"""Writes sharded models and distributed checkpoints from one process, with any sharding."""

import itertools
import json
import pickle

import safetensors.torch
import torch
from torch.distributed.checkpoint import metadata as meta
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import _StorageInfo


def save_model(folder, shards, name="model.safetensors", index_name=None):
    """Each of `shards` is a dict of tensors. Returns the files' paths."""
    stem, extension = name.rsplit(".", 1)
    save = safetensors.torch.save_file if extension == "safetensors" else torch.save
    folder.mkdir(parents=True, exist_ok=True)
    paths = [
        folder / f"{stem}-{n + 1:05}-of-{len(shards):05}.{extension}" for n in range(len(shards))
    ]
    for shard, path in zip(shards, paths):
        save(shard, path)
    weight_map = {key: path.name for shard, path in zip(shards, paths) for key in shard}
    index = {"metadata": {"total_size": 0}, "weight_map": weight_map}
    (folder / (index_name or f"{name}.index.json")).write_text(json.dumps(index, indent=2))
    return paths


def grid(*cuts):
    """The boxes, each a slice for every axis, between the given edges of each axis."""
    axes = [[slice(*pair) for pair in itertools.pairwise(edges)] for edges in cuts]
    return list(itertools.product(*axes))


def save_boxes(folder, tensors, paths=None, stored=torch.clone, files=1024, zstd=False):
    """`tensors` maps each name to a tensor and its boxes. Box n of each goes to file n % files."""
    items, places = {}, {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, (tensor, boxes) in tensors.items():
        chunks = []
        for rank, box in enumerate(boxes):
            corner, part = torch.Size(axis.start for axis in box), stored(tensor[box])
            chunks.append(meta.ChunkStorageMetadata(corner, part.shape))
            path = folder / f"__{rank % files}_0.distcp"
            with open(path, "ab") as file:
                start = file.tell()
                if zstd:
                    with ZStandard().transform_to(open(path, "ab")) as stream:
                        torch.save(part, stream)
                else:
                    torch.save(part, file)
                transforms = [ZStandard().get_descriptor()] if zstd else None
                place = _StorageInfo(path.name, start, file.seek(0, 2) - start, transforms)
            if part.numel() or meta.MetadataIndex(name, corner) not in places:
                places[meta.MetadataIndex(name, corner, rank)] = place
        properties = meta.TensorProperties(dtype=tensor.dtype)
        items[name] = meta.TensorStorageMetadata(properties, tensor.shape, chunks)
    (folder / ".metadata").write_bytes(pickle.dumps(meta.Metadata(items, paths, places)))
