"""Without root, without FUSE, from fstab, and where locks do not reach other nodes."""

import os

import pytest

from commands import assert_one_message, fingerprint, put, weights
from harness import epochfs
from machine import HOME, NOBODY, Machine, needs_root

pytestmark = needs_root


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as made:
        yield made


def test_an_ordinary_user_mounts_saves_and_unmounts(machine):
    (machine.home / "w").write_bytes(weights(count=3_000_000))
    done = machine.run(
        """
        epochfs mount run.epochs 'my ckpt'
        cp w 'my ckpt/epoch3.safetensors'
        stat -c %u 'my ckpt' 'my ckpt/epoch3.safetensors'
        epochfs unmount 'my ckpt'
        flock -n run.epochs true
        epochfs run run.epochs ckpt -- cmp w ckpt/.epochs/latest/checkpoint.safetensors
        grep -c fuse.epochfs /proc/self/mounts || true
        """,
        user=NOBODY,
    )
    assert (done.stdout.split(), done.stderr) == ([b"65534", b"65534", b"0"], b"")


def test_an_ordinary_user_is_told_of_a_busy_and_a_stale_mount(machine):
    machine.run(
        """
        epochfs mount -f run.epochs ckpt >/dev/null 2>&1 &
        echo $! >pid
        while kill -0 $! && ! mountpoint -q ckpt; do sleep 0.01; done
        """,
        user=NOBODY,
    )
    done = machine.run("exec 3>ckpt/a; epochfs unmount ckpt", user=NOBODY, status=1)
    assert_one_message(done, "ckpt is busy", "fuser")
    machine.run("kill -KILL $(cat pid); flock run.epochs true; ! ls ckpt", user=NOBODY)
    done = machine.run("epochfs mount run.epochs ckpt", user=NOBODY, status=1)
    assert_one_message(done, "stale mount", "epochfs unmount")
    machine.run("epochfs unmount ckpt; epochfs run run.epochs ckpt -- ls ckpt/a", user=NOBODY)


def test_a_user_goes_on_with_an_archive_written_under_another_id(machine):
    machine.run(f"umask 77; echo a | epochfs add --to a run.epochs -; chown {NOBODY} run.epochs")
    machine.run("epochfs run run.epochs ckpt -- cp ckpt/a ckpt/b", user=NOBODY)
    done = machine.run("epochfs run run.epochs ckpt -- stat -c %u ckpt/a ckpt/b")
    assert done.stdout.split() == [b"0", b"65534"]


def test_a_mount_that_is_not_permitted_leaves_nothing(machine):
    machine.run("mkdir roots")
    done = machine.run("epochfs mount run.epochs roots", user=NOBODY, status=1)
    assert_one_message(done, f"cannot mount at {HOME}/roots", "yours to write to")
    done = machine.run("setpriv --nnp epochfs mount run.epochs ckpt", user=NOBODY, status=1)
    assert_one_message(done, "not permitted", "SYS_ADMIN")
    machine.run("mount -n --bind /dev/null /etc/fuse.conf")
    done = machine.run("epochfs mount -o allow_other run.epochs ckpt", user=NOBODY, status=1)
    assert_one_message(done, "user_allow_other", "drop that option")
    assert os.listdir(machine.home) == ["roots"]


def test_an_archive_that_is_not_writable_mounts_read_only(machine):
    put(machine.home / "run.epochs", "a", b"text")
    done = machine.run("epochfs mount run.epochs ckpt", user=NOBODY, status=1)
    assert_one_message(done, "Permission denied", "-o ro")
    done = machine.run("epochfs run -o ro run.epochs ckpt -- cat ckpt/a", user=NOBODY)
    assert done.stdout == b"text"


@pytest.mark.parametrize(
    ("device", "parts"),
    [
        ("none", ["/dev/fuse is missing", "--device /dev/fuse"]),
        ("600", ["cannot open /dev/fuse", "ask the administrator"]),
    ],
)
def test_without_fuse_only_mounting_fails(tmp_path, device, parts):
    with Machine(tmp_path, device) as machine:
        (machine.home / "epoch1.safetensors").write_bytes(weights())
        done = machine.run(
            """
            epochfs add run.epochs epoch1.safetensors
            epochfs ls run.epochs
            epochfs cat run.epochs epoch1.safetensors | cmp - epoch1.safetensors
            epochfs get run.epochs .epochs/latest/checkpoint.safetensors out
            cmp out epoch1.safetensors
            """,
            user=NOBODY,
        )
        assert done.stdout == b"epoch1.safetensors\n"
        before = fingerprint(machine.home / "run.epochs"), os.listdir(machine.home)
        for command in ["mount run.epochs ckpt", "run new.epochs ckpt -- touch ran"]:
            done = machine.run(f"epochfs {command}", user=NOBODY, status=1)
            assert_one_message(done, *parts, "add and get work without it")
        assert (fingerprint(machine.home / "run.epochs"), os.listdir(machine.home)) == before


@pytest.mark.parametrize(
    "command",
    [
        f"mount -n -t fuse.epochfs -o list_views {HOME}/run.epochs ckpt",
        f"mount -n --fstab fstab {HOME}/ckpt",
        "epochfs run.epochs ckpt -o rw,list_views,dev,suid",
    ],
    ids=["type", "fstab", "direct"],
)
def test_mount_8_mounts_it(machine, command):
    options = "noauto,nofail,_netdev,x-systemd.automount,allow_other,list_views,history=3"
    line = f"{HOME}/run.epochs {HOME}/ckpt fuse.epochfs {options} 0 0\n"
    (machine.home / "fstab").write_text(line)
    done = machine.run(
        f"""
        mkdir ckpt
        {command}
        findmnt -rno SOURCE,FSTYPE,VFS-OPTIONS {HOME}/ckpt
        ls -A ckpt
        echo kept >ckpt/a
        umount -n ckpt
        flock run.epochs true
        """
    )
    source, kind, flags, *names = done.stdout.decode().split()
    assert (source, kind) == (f"{HOME}/run.epochs", "fuse.epochfs")
    assert {"rw", "nosuid", "nodev"} <= set(flags.split(","))
    assert names == [".epochs", ".history", ".tensors"]
    assert epochfs("cat", machine.home / "run.epochs", "a").stdout == b"kept\n"


def pretend_home_is(machine, kind, options):
    """Replaces the machine's table of mounts, since a test has no file server."""
    table = f"/dev/sda / ext4 rw 0 0\nserver:/home {HOME} {kind} {options} 0 0\n"
    machine.run(
        f"mount -n -t tmpfs tmpfs /proc; mkdir /proc/self; echo '{table}' >/proc/self/mounts"
    )


@pytest.mark.parametrize(
    ("kind", "option"), [("nfs", "nolock"), ("nfs4", "local_lock=flock"), ("lustre", "localflock")]
)
def test_writing_is_refused_where_the_lock_is_local_to_the_node(machine, kind, option):
    archive = machine.home / "run.epochs"
    put(archive, "a", b"text")
    before = fingerprint(archive)
    pretend_home_is(machine, kind, f"rw,{option},hard")
    for command in ["add --to b run.epochs -", "run run.epochs ckpt -- :", "add new.epochs /proc"]:
        done = machine.run(f"epochfs {command}", status=1)
        assert_one_message(done, f"mounted with {option}", "another machine", "-o local_lock")
    assert machine.run("epochfs cat run.epochs a").stdout == b"text"
    assert (fingerprint(archive), os.listdir(machine.home)) == (before, ["run.epochs"])
    machine.run("echo more | epochfs add -o local_lock --to b run.epochs -; umount -n /proc")
    assert epochfs("cat", archive, "b").stdout == b"more\n"


def test_nfs_with_real_locks_is_written_to(machine):
    pretend_home_is(machine, "nfs4", "rw,local_lock=none")
    machine.run("echo text | epochfs add --to a run.epochs -; umount -n /proc")
    assert epochfs("cat", machine.home / "run.epochs", "a").stdout == b"text\n"
