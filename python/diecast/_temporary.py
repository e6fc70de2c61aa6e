"""Private temporary folders, which the next run removes if this one is killed.

Names and locks are those of Support/Temporaries.h, so each side removes what the other left.
"""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A shared file system may not show another host's locks, so a temporary from there is a leftover
# only once nothing has written it for this long.
_DAY_SECONDS = 86_400
_ACL = "system.posix_acl_access"


def _host_suffix() -> str:
    return f"@{os.uname().nodename}.partial"


def _remove_if_left_over(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        is_old = time.time() - status.st_mtime > _DAY_SECONDS
        if status.st_uid == os.geteuid() and (is_old or path.name.endswith(_host_suffix())):
            # This fails while its maker lives.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    finally:
        os.close(descriptor)


def _create(parent: Path, prefix: str) -> tuple[Path, int]:
    """A new folder, and the descriptor that holds its lock."""
    while True:
        folder = Path(tempfile.mkdtemp(_host_suffix(), prefix, parent))
        # Until it is locked, another process can take it for a leftover.
        with suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            # Where a file system has no locks, nobody gets the one that removing needs either.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if folder.exists():
                return folder, descriptor
            os.close(descriptor)


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder that only this user can enter: a hidden one in `parent`, or else one in TMPDIR."""
    prefix = ".diecast-" if parent else "diecast-"
    parent = parent or Path(tempfile.gettempdir())
    for path in parent.glob("*diecast-*@*.partial"):
        if path.name.startswith((".diecast-", "diecast-")):
            with suppress(OSError):
                _remove_if_left_over(path)
    folder, descriptor = _create(parent, prefix)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)


def prepare_to_replace(earlier: Path, file: Path) -> None:
    """Flushes `file`, and lets the same people read it as could read `earlier`."""
    with file.open("rb") as written:
        os.fsync(written.fileno())
    status = earlier.stat()
    mode = status.st_mode & 0o777
    with suppress(OSError):
        os.chown(file, status.st_uid, -1)
    try:
        os.chown(file, -1, status.st_gid)
    except OSError:
        # Another group gets no more than everyone does.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    # Most files have no ACL, and some file systems have none at all.
    with suppress(OSError):
        os.removexattr(file, _ACL)
    with suppress(OSError):
        os.setxattr(file, _ACL, os.getxattr(earlier, _ACL))
    file.chmod(mode)
