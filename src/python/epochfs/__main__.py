"""The `epochfs` command: it hands this process over to the program in the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, which the program and the jobs that it runs would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/epochfs", ["epochfs", *sys.argv[1:]])


if __name__ == "__main__":
    main()
