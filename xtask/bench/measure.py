"""Runs a command, and prints its wall time, CPU time and peak resident memory as JSON. Its output goes to stderr.

measure.py LIMIT_SECONDS COMMAND...
"""

import json
import resource
import subprocess
import sys
import threading
import time


def main() -> None:
    limit_s, command = float(sys.argv[1]), sys.argv[2:]
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=sys.stderr)
    # A wait with a timeout polls, which would blur the time.
    timer = threading.Timer(limit_s, process.kill)
    timer.daemon = True
    timer.start()
    code = process.wait()
    wall_s = time.monotonic() - start
    if code != 0:
        sys.exit(f"{command[0]} " + (f"took over {limit_s:.0f} s" if wall_s >= limit_s else f"exited with {code}"))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = usage.ru_utime + usage.ru_stime
    print(json.dumps({"wall_s": wall_s, "cpu_s": cpu_s, "peak_rss_mb": usage.ru_maxrss / 1024}))


if __name__ == "__main__":
    main()
