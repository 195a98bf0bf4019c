"""The wall time, CPU time and peak resident memory of programs.

As a program, it runs the command in its arguments, whose output goes to stderr, and prints these figures as JSON.
"""

import json
import os
import re
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
TIME_LIMIT_S = 3600

Figures = dict[str, float]


def measured(*command: object, folder: Path | None = None) -> Figures:
    """A small process of its own starts the command, whose peak memory would otherwise include the benchmark's."""
    figures: Figures = json.loads(subprocess.check_output([sys.executable, __file__, *map(str, command)], cwd=folder))
    return figures


def cost(events: int, *runs: Figures) -> Figures:
    """Adds up runs that each had these events."""
    wall_s, cpu_s, peak_rss_mb = (sum(run[key] for run in runs) for key in ["wall_s", "cpu_s", "peak_rss_mb"])
    return {"events_per_s": events / wall_s, "cpu_s": cpu_s, "peak_rss_mb": peak_rss_mb}


def cpu_s_so_far(pid: int) -> float:
    """The user and system time of a running process, and of the children that it has waited for."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2]
    return sum(map(int, after_name.split()[11:15])) / os.sysconf("SC_CLK_TCK")


def peak_mb_so_far(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def main() -> None:
    command = sys.argv[1:]
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=sys.stderr)
    # A wait with a timeout polls, which would blur the time.
    timer = threading.Timer(TIME_LIMIT_S, process.kill)
    timer.daemon = True
    timer.start()
    code = process.wait()
    wall_s = time.monotonic() - start
    if code != 0:
        sys.exit(
            f"{command[0]} " + (f"took over {TIME_LIMIT_S} s" if wall_s >= TIME_LIMIT_S else f"exited with {code}")
        )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = usage.ru_utime + usage.ru_stime
    print(json.dumps({"wall_s": wall_s, "cpu_s": cpu_s, "peak_rss_mb": usage.ru_maxrss / 1024}))


if __name__ == "__main__":
    main()
