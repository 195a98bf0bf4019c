"""The files that benchmarks keep in the cache."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

CACHE = Path(os.environ["ANABRANCH_CACHE"], "bench")


@contextmanager
def work_folder() -> Iterator[Path]:
    """A new folder, which stays if the benchmark fails."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="work-", dir=CACHE))
    try:
        yield folder
    except BaseException:
        print(f"The benchmark's files are kept in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder)


def cached(name: str, content: Iterable[bytes]) -> Path:
    """Writes the file unless an earlier run has written all of it."""
    path = CACHE / name
    if not path.exists():
        print(f"Generating {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = CACHE / f"{name}.partial-{os.getpid()}"
        with partial.open("wb") as file:
            file.writelines(content)
        partial.rename(path)
    return path
