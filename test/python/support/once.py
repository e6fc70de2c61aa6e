"""Folders that are made once for a run of the tests, by whichever worker first needs them."""

import fcntl
import os


def made_once(tmp_path_factory, name, make):
    """The folder `name`, after `make` has filled it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "once" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            make(folder)
            (folder / "done").touch()
    return folder
