"""Takes a directory for a lab. It is the user's choice, and so may hold files of their own."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from towline.lab.errors import LabError

TOOLS = ("kubectl", "redis-cli")
"""The links in `bin`."""


@contextlib.contextmanager
def claim_directory(directory: Path, clusters: Iterable[str]) -> Iterator[None]:
    """Hold the directory's lock, and clear what an earlier lab left there, but nothing of anybody else's."""
    marker, state, tools = directory / "lab.lock", directory / "state", directory / "bin"
    files = [directory / name for name in ("env", "lab.json", *(f"{name}.kubeconfig" for name in clusters))]
    links = [tools / name for name in TOOLS]
    if marker.exists():
        # Files may have come since the last lab, such as a virtual environment named env.
        foreign = [path for path in files if path.is_dir()]
        foreign += [path for path in links if path.exists() and not path.is_symlink()]
        foreign += [state] * state.is_symlink()
    else:
        foreign = [path for path in (state, tools, *files) if os.path.lexists(path)]
    if foreign:
        name = foreign[0].relative_to(directory)
        raise LabError(f"{directory} already holds {name}, which no lab made. Choose another directory.")
    with contextlib.ExitStack() as held:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(marker.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in (*files, *links):
                path.unlink(missing_ok=True)
            if state.exists():
                shutil.rmtree(state)
            state.mkdir(mode=0o700)
            tools.mkdir(exist_ok=True)
        except BlockingIOError:
            raise LabError(f"A lab is already running in {directory}. Stop it, or choose another.") from None
        except OSError as error:
            raise LabError(f"Cannot keep a lab in {directory}: {error.strerror}. Choose another.") from error
        yield
