"""`epochfs run` mounts for the life of a command, however that ends."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from commands import assert_one_message
from harness import EPOCHFS, PATIENCE, epochfs, is_mounted, wait_until

RUN = ["run", "run.epochs", "ckpt", "--"]

# Waits for a signal, takes its time over a last save, and exits with 7.
TRAINER = """
import signal, sys, time
number = int(sys.argv[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [number])
print("training", flush=True)
signal.sigwait([number])
time.sleep(0.15)
with open("ckpt/last.pt", "w") as file:
    file.write("last save")
sys.exit(7)
"""


@pytest.fixture(autouse=True)
def ends_unmounted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not is_mounted("ckpt")
    assert not list(Path().glob("ckpt/*")), "the job wrote into the bare folder"


def is_unlocked():
    with open("run.epochs", "rb") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def saved(name):
    return epochfs("cat", "run.epochs", name).stdout


@contextmanager
def job(*command):
    """Gives `epochfs run`, leading a process group, once its command has printed a line."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([EPOCHFS, *RUN, *command], start_new_session=True, **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def trainer(number):
    return [sys.executable, "-Sc", TRAINER, str(int(number))]


def children(process):
    """The daemon and the command."""
    return map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())


@pytest.mark.parametrize(("ending", "status"), [("true", 0), ("exit 42", 42), ("kill -9 $$", 137)])
def test_the_status_is_the_commands_and_the_save_is_kept(ending, status):
    done = epochfs(*RUN, "sh", "-c", f"echo saved >ckpt/a; {ending}", status=status)
    assert (done.stdout, done.stderr) == (b"", b"")
    assert is_unlocked()
    assert saved("a") == b"saved\n"


def test_a_command_that_cannot_start():
    Path("train.py").touch()
    assert_one_message(epochfs(*RUN, "./missing", status=127), "cannot run ./missing")
    assert_one_message(epochfs(*RUN, "./train.py", status=126), "Permission denied")


def test_the_command_gets_its_streams_and_words_and_nothing_else():
    script = 'cat; printf "%s|" "$@"; ls /proc/$$/fd; echo warning >&2'
    done = epochfs(*RUN, "sh", "-c", script, "sh", "--help", "a b", "--", input=b"in|")
    assert (done.stdout, done.stderr) == (b"in|--help|a b|--|0\n1\n2\n", b"warning\n")
    masks = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    assert epochfs(*RUN, *masks).stdout == subprocess.check_output(masks)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_job_which_finishes_its_last_save(name):
    with job(*trainer(signal.Signals[name])) as process:
        process.send_signal(signal.Signals[name])
        assert process.wait(PATIENCE) == 7
    assert saved("last.pt") == b"last save"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_the_mount_outlasts_a_scheduler_that_signals_every_process(name):
    with job(*trainer(signal.Signals[name])) as process:
        for pid in [*children(process), process.pid]:
            os.kill(pid, signal.Signals[name])
        assert process.wait(PATIENCE) == 7
    assert saved("last.pt") == b"last save"


def test_a_trainer_saves_after_the_shell_around_it_died():
    with job("sh", "-c", '"$@"; true', "sh", *trainer(signal.SIGTERM)) as process:
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert saved("last.pt") == b"last save"


def test_a_signal_to_run_alone_reaches_a_trainer_whose_shell_it_killed():
    with job("sh", "-c", '"$@"; true', "sh", *trainer(signal.SIGTERM)) as process:
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert saved("last.pt") == b"last save"


def test_ctrl_c_reaches_the_job_once():
    keyboard, terminal = pty.openpty()
    script = TRAINER.replace("sys.exit(7)", "sys.exit(7 + len(signal.sigpending()))")
    words = ["setsid", "--ctty", EPOCHFS, *RUN, sys.executable, "-Sc", script, "2"]
    with subprocess.Popen(words, stdin=terminal, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(PATIENCE) == 7
    os.close(keyboard)
    os.close(terminal)
    assert saved("last.pt") == b"last save"


def test_a_save_in_the_background_is_waited_for():
    epochfs(*RUN, "sh", "-c", "exec >ckpt/a; (sleep 0.2; echo late) &")
    assert saved("a") == b"late\n"


def test_a_process_that_stays_in_the_mount_does_not_keep_it():
    with job("sh", "-c", "exec 3<&0; cd ckpt; (read _ <&3) & echo started") as process:
        assert process.wait(PATIENCE) == 0
        assert not is_mounted("ckpt")
        assert is_unlocked()


def test_killing_run_ends_the_job_and_the_mount():
    with job("sh", "-c", "echo saved >ckpt/a; echo started; read _") as process:
        process.kill()
        assert process.stdout.read() == b""
        wait_until(lambda: not is_mounted("ckpt"), "the unmount")
    assert saved("a") == b"saved\n"


def test_a_dead_daemon_fails_a_job_that_did_not_notice():
    with job("sh", "-c", "echo saved >ckpt/a; echo started; read _") as process:
        os.kill(next(children(process)), signal.SIGKILL)
        _, errors = process.communicate(b"\n", PATIENCE)
    assert process.returncode == 1
    assert b"the daemon died of signal 9" in errors
    assert saved("a") == b"saved\n"


def test_mount_returns_when_usable_and_unmount_when_unlocked():
    epochfs("mount", "run.epochs", "ckpt")
    Path("ckpt/a").write_text("saved")
    epochfs("unmount", "ckpt")
    assert is_unlocked()
    assert saved("a") == b"saved"


def test_a_terminated_daemon_keeps_an_open_file(mount):
    fd = os.open(mount.path / "a", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"open")
    mount.process.terminate()
    assert mount.process.wait(PATIENCE) == 0
    with suppress(OSError):
        os.close(fd)
    assert not is_mounted(mount.path)
    assert saved("a") == b"open"
