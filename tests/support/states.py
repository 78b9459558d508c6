"""Training states for the tests of the Python package, and forked processes to run code in."""

import errno
import multiprocessing
import re

import numpy as np
import pytest
import torch

from harness import PATIENCE, ROOT


def state_at(epoch, width=64):
    """Weights that drift from one epoch to the next."""
    start, drift = torch.randn(2, width, width, generator=torch.Generator().manual_seed(0))
    model = {"0.weight": start + 1e-3 * epoch * drift, "0.bias": torch.full([3], float(epoch))}
    return {"model": model, "epoch": epoch, "loss": 1 / (1 + epoch)}


class Biases(torch.utils.data.Dataset):
    """For DataLoader workers, which read each save of state_at() and may write none."""

    def __init__(self, run):
        self.run, self.first = run, run[0]

    def __len__(self):
        return len(self.run.saves())

    def __getitem__(self, epoch):
        with pytest.raises(OSError) as caught:
            self.run.save({}, "child.pt")
        assert caught.value.errno == errno.EROFS
        return self.run[epoch]["model/0.bias"][0] + self.first["model/0.bias"][0]


def assert_same(got, wanted):
    """Equal in type, and for tensors in every bit."""
    assert type(got) is type(wanted)
    if isinstance(wanted, dict):
        assert set(got) == set(wanted)
        for key in wanted:
            assert_same(got[key], wanted[key])
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.ndarray):
        assert got.shape == wanted.shape
        assert got.dtype.newbyteorder("<") == wanted.dtype.newbyteorder("<")
        assert got.astype(wanted.dtype).tobytes() == wanted.tobytes()
    elif isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.shape, got.layout) == (wanted.dtype, wanted.shape, wanted.layout)
        assert wanted.is_meta or bits(got) == bits(wanted)
    else:
        assert got == wanted


def bits(tensor):
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    whole = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return whole.view(torch.uint8).numpy().tobytes()


def start(function, *args):
    process = multiprocessing.get_context("fork").Process(target=function, args=args)
    process.start()
    return process


def finish(process):
    """Its exit code, which is 1 if an assertion failed."""
    process.join(PATIENCE)
    process.kill()
    return process.exitcode


def manual_examples(with_urls=False):
    """Those with URLs come apart, since they may run only against a store of the tests."""
    page = (ROOT / "man/epochfs-python.3").read_text().replace("\\-", "-").replace("\\e", "\\")
    blocks = re.findall(r"^\.EX\n(.*?)^\.EE$", page, re.MULTILINE | re.DOTALL)
    assert not any(re.search("https?://", block) for block in blocks)
    return [block for block in blocks if ("s3://" in block) == with_urls]
