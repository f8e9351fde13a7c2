"""Who PostgreSQL's programs run as, since they refuse to run as root."""

import grp
import os
import pwd
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from capgate_server.errors import StartupError

# Neither Debian nor systemd hands these out, and a container's 16-bit id map includes them.
SPARE_IDS = range(65520, 65532)
# PostgreSQL gets none of capgate's secrets, and none of the user's PG* settings.
INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Account:
    """The ids to switch to. With none, programs run as the current user."""

    uid: int | None = None
    gid: int | None = None

    @classmethod
    def for_server(cls) -> "Account":
        """Root picks an id that no one has: other services run as `postgres` and `nobody`."""
        if os.geteuid() != 0:
            return cls()
        taken = {user.pw_uid for user in pwd.getpwall()} | {g.gr_gid for g in grp.getgrall()}
        for spare in SPARE_IDS:
            if spare not in taken:
                return cls(spare, spare)
        raise StartupError("No user id is free for PostgreSQL. Run capgate as an ordinary user.")

    def named(self) -> "Account":
        """For initdb, which insists on a user with a name.

        The group stays ours alone, so `nobody`'s other processes cannot trace it.
        """
        if self.uid is None:
            return self
        try:
            return replace(self, uid=pwd.getpwnam("nobody").pw_uid)
        except KeyError:
            raise StartupError(
                "PostgreSQL cannot be set up as root without the user 'nobody'. "
                "Run capgate as an ordinary user."
            ) from None

    def hand_over(self, folder: Path) -> None:
        """Make this account the owner of a folder of ours and of everything in it."""
        if self.uid is None or self.gid is None or folder.stat().st_uid == self.uid:
            return
        # The folder itself goes last, so that an interrupted run is repeated.
        for path in [*folder.rglob("*"), folder]:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def path_to(self, folder: Path, descriptor: int) -> str:
        """How a child that inherits the open folder can name it.

        Going by the descriptor passes over parents that are closed to it, such as root's home.
        """
        shortcut = Path("/proc/self/fd", str(descriptor))
        return str(shortcut if self.uid is not None and shortcut.exists() else folder)

    def spawn(
        self,
        command: Sequence[str | Path],
        *,
        output: int,
        inherit: Sequence[int] = (),
        process_group: int | None = None,
    ) -> subprocess.Popen[bytes]:
        environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={**environment, "TZ": "UTC"},
            pass_fds=inherit,
            process_group=process_group,
            user=self.uid,
            group=self.gid,
            extra_groups=None if self.uid is None else [],
        )
