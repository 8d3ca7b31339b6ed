"""Where the private Redis of a schedule listens."""

import hashlib
import os
import stat

from warmer.errors import WarmerError


def private_socket(path: str | os.PathLike[str]) -> str:
    """The same short path in every process of this user that reads the schedule at `path`.

    TMPDIR is passed over on purpose: it differs between a shell, cron and a service.
    """
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
    return f"/tmp/warmer-{os.geteuid()}/{digest}.sock"


def is_private(socket: str) -> bool:
    """Whether the socket's directory exists and is this user's alone, so nobody can pose as Redis."""
    try:
        found = os.lstat(os.path.dirname(socket))
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077


def ensure_private_dir(socket: str) -> None:
    """Creates the socket's directory, and refuses one that others could reach."""
    directory = os.path.dirname(socket)
    try:
        os.mkdir(directory, 0o700)
    except FileExistsError:
        pass
    except OSError as error:
        raise WarmerError(f"cannot create {directory}: {error.strerror} (name a `redis` instead)") from error
    if not is_private(socket):
        raise WarmerError(
            f"{directory} is a link, a file, another user's, or open to others "
            "(remove it, or name a `redis` in the schedule)"
        )
