"""The local server's directories, and the account that can access them.

OpenSearch refuses to run as root, so root runs it under an unassigned id. `nobody` would expose its
files to every other process of that account. The server cannot enter root's home, so root uses
system directories: unlike those under /tmp, only root can create them.
"""

import os
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from lmir_es.errors import LocalServerError

_APP_NAME = "lmir-es"
# Debian and systemd never assign these ids, and they are within a container's 65,536.
_UNASSIGNED_IDS = range(65520, 65530)


class Account(NamedTuple):
    """A user id and a group id."""

    uid: int
    gid: int


def get_cache_directory() -> Path:
    """Return the directory for files that can be downloaded again."""
    if home := _get_configured_home():
        return (home / "cache").resolve()
    if _is_root():
        return Path("/var/cache", _APP_NAME)
    from platformdirs import user_cache_path

    return user_cache_path(_APP_NAME)


def get_data_directory() -> Path:
    """Return the directory for indices, which a cache cleaner must not delete."""
    if home := _get_configured_home():
        return home / "data"
    if _is_root():
        return Path("/var/lib", _APP_NAME)
    from platformdirs import user_data_path

    return user_data_path(_APP_NAME)


def get_server_account() -> Account | None:
    """Return the account that runs the server, or None if it is the caller's own."""
    if not _is_root():
        return None
    import grp
    import pwd

    assigned_ids = {user.pw_uid for user in pwd.getpwall()}
    assigned_ids |= {group.gr_gid for group in grp.getgrall()}
    for candidate in _UNASSIGNED_IDS:
        if candidate not in assigned_ids:
            return Account(candidate, candidate)
    raise LocalServerError(
        "OpenSearch does not run as root, and the ids that could run it, from "
        f"{_UNASSIGNED_IDS[0]} to {_UNASSIGNED_IDS[-1]}, are all in use. Run this as another user."
    )


def create_accessible_directory(directory: Path) -> None:
    """Create `directory`; raise `LocalServerError` if the server's account cannot enter it.

    Existing directories keep their modes.
    """
    account = get_server_account()
    if account is None:
        directory.mkdir(parents=True, exist_ok=True)
        return
    import subprocess

    for ancestor in [*reversed(directory.parents), directory]:
        if not ancestor.exists():
            # Atomic under any umask: a concurrent start could run between mkdir and chmod.
            result = subprocess.run(["mkdir", "-p", ancestor], umask=0o022, stderr=subprocess.PIPE)
            if result.returncode:
                raise LocalServerError(os.fsdecode(result.stderr).strip())
        if not _can_enter(account, ancestor.stat()):
            raise LocalServerError(
                f"OpenSearch does not run as root, and the unprivileged id that runs it cannot "
                f"enter {ancestor}. Unset LMIR_ES_HOME, or set it to a directory such as "
                f"/opt/{_APP_NAME}."
            )


def _can_enter(account: Account, directory: os.stat_result) -> bool:
    if directory.st_uid == account.uid:
        return bool(directory.st_mode & stat.S_IXUSR)
    permission = stat.S_IXGRP if directory.st_gid == account.gid else stat.S_IXOTH
    return bool(directory.st_mode & permission)


def _get_configured_home() -> Path | None:
    home = os.environ.get("LMIR_ES_HOME")
    return Path(home).expanduser().resolve() if home else None


def _is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0
