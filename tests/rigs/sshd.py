"""A real sshd on loopback that logs in to a world, and a laptop whose `ssh HOST` reaches it.

Both have their own configuration, keys and list of users, so neither uses this computer's.
"""

import copy
import os
import shlex
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

from obk import Processes

SERVER_SETTINGS = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/client.pub
AuthenticationMethods publickey
PidFile none
# The world lies in a folder that all may write to.
StrictModes no
# Any other would read the system's moduli.
KexAlgorithms curve25519-sha256
"""
CLIENT_SETTINGS = """\
HostName 127.0.0.1
Port {port}
IdentityFile {folder}/client
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {folder}/known_hosts
GlobalKnownHostsFile /dev/null
BatchMode yes
LogLevel ERROR
"""


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is not installed; these tests need OpenSSH's server and client, and nss_wrapper"
    return found


class Sshd:
    """Its one user has the world's HOME and this login shell. Use it in a `with`."""

    def __init__(self, world, shell):
        assert os.getuid(), "as root, sshd would use this computer's login records; run this under tests/rigs/offline"
        self.world = world
        self.folder = folder = world.folder / "ssh"
        folder.mkdir()
        for key in ("host", "client"):
            subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        files = {
            "sshd_config": SERVER_SETTINGS.format(port=port, folder=folder),
            "ssh_config": CLIENT_SETTINGS.format(port=port, folder=folder),
            "known_hosts": f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}",
            "passwd": f"owner:x:{os.getuid()}:{os.getgid()}::{world.home}:{program(shell)}\n",
            "shadow": "owner:*:1::::::\n",
            # No group `tty`: sshd would give each terminal to it, which a user namespace refuses.
            "group": f"owner:x:{os.getgid()}:\n",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        # With this, sshd does not run the system's sshrc.
        (world.home / ".ssh").mkdir()
        (world.home / ".ssh/rc").touch()
        self.users = {f"NSS_WRAPPER_{name.upper()}": str(folder / name) for name in ("passwd", "shadow", "group")}
        self.users |= {"LD_PRELOAD": "libnss_wrapper.so", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        variables = [f"{name}={value}" for name, value in self.users.items()]
        client = shlex.join(["env", *variables, program("ssh"), "-F", str(folder / "ssh_config")])
        (folder / "ssh").write_text(f'#!/bin/sh\necho $$ >{folder}/client.pid\nexec {client} "$@"\n')
        (folder / "ssh").chmod(0o755)

    def __enter__(self):
        log = self.folder / "log"
        argv = [program("sshd"), "-D", "-e", "-f", self.folder / "sshd_config"]
        with log.open("w") as errors:
            self.server = subprocess.Popen(argv, env=self.users, stdin=subprocess.DEVNULL, stderr=errors)
        try:
            self.world.until(lambda: "Server listening" in log.read_text() or self.server.poll() is not None)
            assert self.server.poll() is None and "LD_PRELOAD" not in log.read_text()
        except AssertionError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.logins():  # which would outlive it
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        self.server.terminate()
        self.server.wait()
        print((self.folder / "log").read_text())  # pytest shows it if the test fails

    def laptop(self, line, term=None):
        """The world for a `Terminal` or a `BareClient`, which then runs this line of shell in place of obk."""
        laptop = copy.copy(self.world)
        laptop.env = {"PATH": f"{self.folder}:{self.world.env['PATH']}", "HOME": str(self.folder), "SHELL": "/bin/sh"}
        laptop.program = ["env", *([f"TERM={term}"] if term else []), "/bin/sh", "-c", f"exec {line}", "sh"]
        return laptop

    def drop(self):
        """End the latest connection with no goodbye. Returns once the server has noticed."""
        os.kill(int((self.folder / "client.pid").read_text()), signal.SIGKILL)
        self.world.until(lambda: not self.logins())

    def logins(self):
        """The processes of the open connections."""
        return [each for each in Processes().family([self.server.pid]) if each.pid != self.server.pid]
