"""One rank of a job that torchrun starts: save FOLDER FOLDER FOLDER, or load CHECKPOINT...

Of four saving ranks, two write to each of the first two folders, and then all to the third.
"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor


def whole(step):
    generator = torch.Generator().manual_seed(step)
    return {
        "weight": torch.randn(1201, 1000, generator=generator),
        "half": torch.randn(64, 48, generator=generator).bfloat16(),
    }


def sharded(step, mesh, axis):
    return {key: distribute_tensor(full, mesh, [Shard(axis)]) for key, full in whole(step).items()}


def save(mesh, first, second, shared):
    for folder in (first if dist.get_rank() < 2 else second, shared):
        dcp.save(sharded(1, mesh, 0), checkpoint_id=f"{folder}/step1")
        dcp.async_save(sharded(2, mesh, 0), checkpoint_id=f"{folder}/step2").result()


def load(mesh, *checkpoints):
    for checkpoint in checkpoints:
        state = sharded(0, mesh, 1)
        dcp.load(state, checkpoint_id=checkpoint)
        for key, expected in whole(int(checkpoint[-1])).items():
            assert torch.equal(state[key].full_tensor(), expected), f"{checkpoint}: {key} differs"
        if dist.get_rank() == 0:
            print("loaded", checkpoint, flush=True)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    action = {"save": save, "load": load}[sys.argv[1]]
    action(init_device_mesh("cpu", (dist.get_world_size(),)), *sys.argv[2:])
    dist.barrier()
    dist.destroy_process_group()
