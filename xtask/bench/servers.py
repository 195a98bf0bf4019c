"""The servers and tools that benchmarks use. Each is a script in `xtask/servers`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import CORES, TIME_LIMIT_S

HERE = Path(__file__).parent
# The name of this run's servers, so that stopping them cannot disturb another run.
INSTANCE = f"bench-{os.getpid()}"


def script(server: str) -> str:
    return str(HERE.parent / "servers" / f"{server}.sh")


def call(server: str, *arguments: object, stdin: str = "") -> str:
    """Returns what the server's script prints."""
    return subprocess.check_output([script(server), *map(str, arguments)], input=stdin, text=True).strip()


@contextmanager
def started(server: str, *settings: str, instance: str = INSTANCE) -> Iterator[str]:
    """Yields the address. The server also ends with this process, however that ends."""
    call(server, "install")
    owned = os.environ | {"SERVER_OWNER": str(os.getpid())}
    address = subprocess.check_output([script(server), "up", instance, *settings], env=owned, text=True).strip()
    print(f"Started {server} on {address}", file=sys.stderr)
    try:
        yield address
    finally:
        call(server, "down", instance)


def pid(server: str) -> int:
    """Of this run's instance of a server that is one process."""
    return int(Path(os.environ["ANABRANCH_CACHE"], "run", server, INSTANCE, "pid").read_text())


def spark(program: str, *arguments: object) -> str:
    """Returns what a program of this folder prints in Spark, with the newest Hudi and a JVM set up for long work."""
    call("spark", "install")
    settings = {
        "SPARK_TIME_LIMIT": str(TIME_LIMIT_S),
        "SPARK_MEMORY": "4g",
        "SPARK_JAVA_OPTIONS": "-XX:+UseParallelGC -Xms4g",
        # Anabranch uses every core, so Spark gets them too.
        "SPARK_CORES": str(CORES),
    }
    command = [script("spark"), "python", "1.2.0", str(HERE / program), *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | settings, text=True)
