"""Killing the daemon loses no save that had returned, and leaves no torn file.

EPOCHFS_KILLS sets the number of kills, and EPOCHFS_SEED the moments.
"""

import errno
import os
import random
import signal
import time

from harness import Mount, epochfs
from workload import Crowd, savers_in

KILLS = int(os.environ.get("EPOCHFS_KILLS", "30"))
KILLS_PER_ARCHIVE = 50


def kill_while_busy(mount, savers, delay):
    crowd = Crowd([action for saver in savers for action in (saver.save, saver.read)])
    time.sleep(delay)
    early = list(crowd.errors)
    os.kill(mount.pid, signal.SIGKILL)
    # The stale mount stays until the savers stop, or they would write to the folder beneath it.
    errors = crowd.stop()
    assert mount.process.wait() == -signal.SIGKILL, mount.take_log()
    mount.kill()
    for error in errors:
        if error in early or getattr(error, "errno", 0) not in (errno.ENOTCONN, errno.ECONNABORTED):
            raise error


def test_a_kill_loses_no_save_that_had_returned(tmp_path):
    moments = random.Random(int(os.environ.get("EPOCHFS_SEED", "1")))
    saves = 0
    for done in range(0, KILLS, KILLS_PER_ARCHIVE):
        with Mount(tmp_path / "run.epochs", tmp_path / "mnt") as mount:
            savers = savers_in(mount.path)
            for _ in range(min(KILLS_PER_ARCHIVE, KILLS - done)):
                kill_while_busy(mount, savers, moments.uniform(0, 0.15))
                mount.start()
                for saver in savers:
                    saver.check()
        epochfs("verify", mount.archive)
        mount.archive.unlink()
        assert all(saver.returned for saver in savers) or KILLS - done < 10
        saves += sum(saver.returned for saver in savers)
    print(f"{KILLS} kills, {saves} saves, none lost or torn")
