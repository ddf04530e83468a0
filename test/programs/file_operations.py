"""Random operations on the files below the working folder, printing all that they show."""

import errno
import mmap
import os
import random
import shutil
import stat
import sys

NAMES = ["a", "b", "c", "d e"]
ROOT = os.getcwd()
choose = random.Random(int(sys.argv[1]))


def path():
    parts = choose.choices(NAMES, k=choose.choice([1, 1, 2, 2, 3]))
    return os.path.join(choose.choice(["", ROOT, ROOT, ".", f"{ROOT}/a/.."]), *parts)


def write(name, mode):
    with open(name, mode) as file:
        return file.write(str(choose.random()))


def write_mapped(name):
    with open(name, "r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
        mapped[0] = ord("#")


def read(name):
    with open(name) as file:
        return file.read()


def describe(name):
    status = os.lstat(name)
    return stat.filemode(status.st_mode), stat.S_ISREG(status.st_mode) and status.st_size


def listing(name):
    return sorted((it.name, it.is_symlink(), it.is_file()) for it in os.scandir(name))


def within(name, act):
    os.chdir(name)
    try:
        return os.path.relpath(os.getcwd(), ROOT), act(choose.choice(NAMES))
    finally:
        os.chdir(ROOT)


def by_descriptor(name):
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.close(os.open(choose.choice(NAMES), os.O_CREAT | os.O_WRONLY, 0o644, dir_fd=folder))
        return sorted(os.listdir(folder)), sorted(os.listdir(folder))
    finally:
        os.close(folder)


def change_mode(name):
    if os.path.isfile(name):
        os.chmod(name, choose.choice([0o600, 0o755]))


OPERATIONS = {
    "write": lambda name: write(name, choose.choice(["w", "a", "x", "r+"])),
    "map": write_mapped,
    "truncate": lambda name: os.truncate(name, 2),
    "read": read,
    "describe": describe,
    "list": listing,
    "mkdir": lambda name: os.mkdir(name, 0o755),
    "rmdir": os.rmdir,
    "unlink": os.unlink,
    "rmtree": lambda name: choose.random() < 0.2 and ".." not in name and shutil.rmtree(name),
    "rename": lambda name: os.rename(name, path()),
    "link": lambda name: os.link(name, path(), follow_symlinks=False),
    "symlink": lambda name: os.symlink(choose.choice([*NAMES, f"{ROOT}/b", "a/b"]), name),
    "chmod": change_mode,
    "list within": lambda name: within(name, listing),
    "write within": lambda name: within(name, lambda inner: write(inner, "a")),
    "by descriptor": by_descriptor,
}

for _ in range(int(sys.argv[2])):
    title, name = choose.choice(list(OPERATIONS)), path()
    try:
        result = OPERATIONS[title](name)
    except (OSError, ValueError) as error:
        result = errno.errorcode.get(getattr(error, "errno", None), "failed")
    print(title, name.replace(ROOT, "ROOT"), result)
for folder, _, files in sorted(os.walk(".")):
    names = (os.path.join(folder, each) for each in sorted(files))
    print(folder, [(it, describe(it), os.path.isfile(it) and read(it)) for it in names])
