"""A disk that fills up, and folders that cannot be written to."""

import errno
import os
import shutil
import stat
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

PAGE = 4096
# Root ignores modes, so a second, nested namespace gives the command another uid.
MOUNT = 'mount -t tmpfs -o size=24m tmpfs "$0" && exec unshare --map-user=1000 --map-group=1000 -- "$@"'
# Python to run before obk where there is no small disk: writes past a size fail, but not in the programs it starts.
SIZE_LIMIT = """
import functools, resource, subprocess
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
lift = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, usual)
subprocess.Popen.__init__ = functools.partialmethod(subprocess.Popen.__init__, preexec_fn=lift)
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, usual[1]))
"""


def small_disk(folder):
    """The words that run a command with a small tmpfs of its own on this folder. Empty where the system allows none."""
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, str(folder)]
    allowed = shutil.which("unshare") and subprocess.run([*words, "true"], capture_output=True).returncode == 0
    return words if allowed else []


@contextmanager
def full(folder, pages):
    """Leave room for so many pages. Gives the Python that obk must run first."""
    if not os.path.ismount(folder):
        yield SIZE_LIMIT.format(size=pages * PAGE)
        return
    with open(ballast := folder / "ballast", "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(256 * PAGE))
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
        file.truncate(file.tell() - pages * PAGE)
    try:
        yield ""
    finally:
        ballast.unlink()


def set_writable(top, writable):
    for folder, _, names in os.walk(top):
        for path in (Path(folder, name) for name in ["", *names]):
            with suppress(FileNotFoundError):
                mode = path.lstat().st_mode
                if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                    path.chmod(mode | stat.S_IWUSR if writable else mode & ~stat.S_IWUSR)


@contextmanager
def read_only(folder):
    set_writable(folder, False)
    try:
        yield
    finally:
        set_writable(folder, True)
