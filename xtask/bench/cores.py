"""The job from Kafka into Hudi on two cores and on one, with every table checked."""

import os
import subprocess
import sys

import kafka_to_hudi
import servers
from measure import Figures
from report import Outcome


def run_on(task: kafka_to_hudi.Task, binary: str, job_cores: str, broker_cores: str) -> Figures:
    pin = ["taskset", "--all-tasks", "--pid", "--cpu-list", broker_cores, str(servers.pid("kafka"))]
    subprocess.run(pin, stdout=subprocess.DEVNULL, check=True)
    return task.run_anabranch(binary, before=["taskset", "--cpu-list", job_cores])


def compare(binary: str, events: int, runs: int) -> tuple[Outcome, Outcome]:
    """Two cores, which the broker shares, against one for the job alone, and then against one for both."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores")
    one, two = f"{cores[0]}", f"{cores[0]},{cores[1]}"
    on_two, alone, with_broker = [], [], []
    with kafka_to_hudi.prepared(events) as task:
        # The first run would otherwise find the broker cold.
        task.fetch_only()
        for _ in range(runs):
            on_two.append(run_on(task, binary, two, broker_cores=two))
            alone.append(run_on(task, binary, one, broker_cores=two))
            with_broker.append(run_on(task, binary, one, broker_cores=one))
    return Outcome(events, on_two, alone), Outcome(events, on_two, with_broker)
