"""Runs ZipNN on one thread, in a process that can import it, and prints JSON.

usage: zipnn_job.py speed DTYPE FILE [BASE]    bytes per second, in the best round
       zipnn_job.py size DTYPE CHECKPOINT...   size ratios of the tensors, alone and in a chain
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from zipnn import ZipNN

from . import inputs
from .system import require

ROUNDS = 7


def coder(dtype: str, base: bytes | None) -> Any:
    return ZipNN(bytearray_dtype=dtype, threads=1, delta_compressed_type="byte" if base else 0)


def speed(dtype: str, data: bytes, base: bytes | None = None) -> dict[str, float]:
    zipnn, encode, decode = coder(dtype, base), [], []
    for _ in range(ROUNDS):
        copy = bytearray(data)  # ZipNN reorders its input in place.
        start = time.process_time()
        coded = zipnn.compress(copy, delta_second_data=base)
        middle = time.process_time()
        decoded = zipnn.decompress(coded, delta_second_data=base)
        decode.append(time.process_time() - middle)
        encode.append(middle - start)
        require(bytes(decoded) == data, "ZipNN gave back other bytes")
    return {"encode": len(data) / min(encode), "decode": len(data) / min(decode)}


def size(dtype: str, files: list[Path]) -> dict[str, float]:
    total = alone = chained = 0
    base = None
    for file in files:
        data = inputs.raw_bytes(inputs.load(file))
        total += len(data)
        alone += len(coder(dtype, None).compress(bytearray(data)))
        chained += len(coder(dtype, base).compress(bytearray(data), delta_second_data=base))
        base = data
    return {"ZipNN": alone / total, "+XOR": chained / total}


def main() -> None:
    job, dtype, *names = sys.argv[1:]
    files = [Path(name) for name in names]
    result = speed(dtype, *map(Path.read_bytes, files)) if job == "speed" else size(dtype, files)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
