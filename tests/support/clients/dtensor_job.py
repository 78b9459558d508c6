"""One rank of a job that torchrun starts. It saves DTensors into FOLDER in each way that torch can,
and then loads its own file back through the rounded view of the mount that FOLDER is the root of.
"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

PLACEMENTS = {
    "rows": Shard(0),
    "columns": Shard(1),
    "one_row": Shard(0),
    "middle": Shard(1),
    "replicated": Replicate(),
}


def whole():
    generator = torch.Generator().manual_seed(0)
    model = {
        "rows": torch.randn(301, 500, generator=generator),
        "columns": torch.randn(500, 301, generator=generator).bfloat16(),
        "one_row": torch.randn(1, 5, generator=generator),
        "middle": torch.randn(4, 3, 5, generator=generator),
        "replicated": torch.randn(7, generator=generator),
    }
    optimizer = {
        "state": {"rows": {"step": torch.tensor(100001.0)}},
        "param_groups": [{"lr": 0.5, "betas": (0.9, 0.99), "params": ["rows"]}],
    }
    return {"model": model, "optimizer": optimizer, "epoch": 7}


def main(folder):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    state = whole()
    state["model"] = {
        key: distribute_tensor(full, mesh, [PLACEMENTS[key]])
        for key, full in state["model"].items()
    }
    dcp.save(state, checkpoint_id=f"{folder}/plain")
    dcp.save(state, checkpoint_id=f"{folder}/by_rank", use_collectives=False)
    writers = {
        "threads": {"thread_count": 3},
        "many_files": {"single_file_per_rank": False},
        "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
        "zstd": {"_extensions": [ZStandard()]},
    }
    for name, options in writers.items():
        dcp.save(state, storage_writer=dcp.FileSystemWriter(f"{folder}/{name}", **options))

    name = f"rank{dist.get_rank()}.pt"
    torch.save(state, f"{folder}/{name}")
    for suffix, dtype in [("pt", None), ("fp16.pt", torch.float16)]:
        loaded = torch.load(f"{folder}/.tensors/{name}.{suffix}")
        for key, full in whole()["model"].items():
            got, expected = loaded["model"][key], full.to(dtype)
            assert isinstance(got, DTensor)
            assert got.dtype == got.to_local().dtype == (got + got).dtype == expected.dtype
            assert got._spec.tensor_meta.dtype == expected.dtype
            assert torch.equal(got.full_tensor(), expected)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1])
    dist.barrier()
    dist.destroy_process_group()
