"""How three sinks share a read, and how they fare while HBase is down. Exits 1 if a target is missed."""

import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import servers
from counting_proxy import CountingProxy
from servers import started
from steady_job import MEMORY_LIMIT_MB, Job, Load, Sinks, hbase_and_kudu

MOST_BYTES_RATIO = 1.2
LEAST_RATE_RATIO = 0.9
OTHERS = ["hudi", "kudu"]
# A sink counts as current when it lacks no more than this many seconds of the load.
CURRENT_S = 3


@dataclass
class Phase:
    """The rates are in events a second, as committed."""

    seconds: float
    sent_rate: float
    rates: dict[str, float]
    worst_lag_s: dict[str, float]
    bytes_per_event: float
    peak_mb_so_far: float


def observe(job: Job, proxy: CountingProxy, seconds: float | None) -> Phase:
    """For that long, or with None until every sink is current."""
    began = time.monotonic()
    sent = job.load.sent
    fetched = proxy.reply_bytes
    committed = {sink: job.committed(sink) for sink in job.sinks}
    worst = dict.fromkeys(job.sinks, 0.0)

    def is_over() -> bool:
        lags = {sink: job.lag(sink) / job.load.rate for sink in job.sinks}
        worst.update({sink: max(lag, worst[sink]) for sink, lag in lags.items()})
        if seconds is None:
            return job.load.sent > sent + job.load.rate * CURRENT_S and max(lags.values()) <= CURRENT_S
        return time.monotonic() - began >= seconds

    job.wait_until("the end of a phase", is_over)
    elapsed = time.monotonic() - began
    events = job.load.sent - sent
    rates = {sink: (job.committed(sink) - before) / elapsed for sink, before in committed.items()}
    return Phase(elapsed, events / elapsed, rates, worst, (proxy.reply_bytes - fetched) / events, job.peak_mb_so_far())


def backlog_bytes(job: Job, proxy: CountingProxy) -> int:
    """What a job fetches that starts with the whole topic ahead of it."""
    before = proxy.reply_bytes
    subprocess.run(job.command("run", "--once"), check=True)
    fetched = proxy.reply_bytes - before
    job.check()
    return fetched


def region_server(action: str) -> None:
    print(f"Region server: {action}", file=sys.stderr)
    servers.call("hbase", action, servers.INSTANCE, "rs1")


def measure(binary: str, proxy: CountingProxy, other_sinks: Sinks, rate: int, healthy_s: int, outage_s: int) -> None:
    one: Sinks = {"hudi": {"path": "./lake", "hoodie.datasource.write.partitionpath.field": "day"}}
    one["hudi"]["compaction.delta_commits"] = 60
    three = one | other_sinks

    with TemporaryDirectory() as folder:
        print("One sink", file=sys.stderr)
        short = Load(proxy.address, "short", rate)
        job = Job(binary, Path(folder, "steady_one"), short, one)
        with job.running(), short.flowing():
            observe(job, proxy, None)
            alone = observe(job, proxy, healthy_s)
        job.check()
        backlog_one = backlog_bytes(Job(binary, Path(folder, "backlog_one"), short, one), proxy)
        backlog_three = backlog_bytes(Job(binary, Path(folder, "backlog_three"), short, three), proxy)

        print("Three sinks", file=sys.stderr)
        job = Job(binary, Path(folder, "steady_three"), Load(proxy.address, "long", rate), three)
        with job.running(), job.load.flowing():
            observe(job, proxy, None)
            healthy = observe(job, proxy, healthy_s)
            region_server("kill")
            outage = observe(job, proxy, outage_s)
            region_server("start")
            recovery = observe(job, proxy, None)
            rejoined = observe(job, proxy, healthy_s)
        job.check()

    phases = {"One sink": alone, "Three sinks": healthy, "HBase down": outage}
    phases |= {"Catching up": recovery, "Rejoined": rejoined}
    columns = "Seconds | Sent/s | Hudi/s | Kudu/s | HBase/s | Worst lag of Hudi or Kudu, s | Bytes/event | Ratio"
    print(f"| Phase | {columns} | Peak MB so far |\n" + "|---" * 10 + "|")
    for name, phase in phases.items():
        rates = " | ".join(f"{phase.rates[sink]:,.0f}" if sink in phase.rates else "" for sink in [*OTHERS, "hbase"])
        lag_s = max(phase.worst_lag_s.get(sink, 0) for sink in OTHERS)
        fetched = f"{phase.bytes_per_event:,.0f} | {phase.bytes_per_event / alone.bytes_per_event:.2f}"
        load = f"{phase.seconds:.0f} | {phase.sent_rate:,.0f}"
        print(f"| {name} | {load} | {rates} | {lag_s:.1f} | {fetched} | {phase.peak_mb_so_far:.0f} |")
    kept = min(outage.rates[sink] / healthy.rates[sink] for sink in OTHERS)
    print(f"\nWhile HBase was down, the other sinks kept {kept:.1%} of their rate or more.")
    print(f"Peak memory: {job.peak_mb:.0f} MB, with a limit of {MEMORY_LIMIT_MB} MB.")
    print(
        f"From a backlog of {short.sent:,} events, three sinks fetch {backlog_three / backlog_one:.2f} times as much."
    )
    print(f"Every sink equals the model, which ends with {len(job.load.table):,} rows from {job.load.sent:,} events.")
    targets = {
        "one read for sinks that have caught up": healthy.bytes_per_event <= MOST_BYTES_RATIO * alone.bytes_per_event,
        "the rate of the other sinks": kept >= LEAST_RATE_RATIO,
        "the memory limit": job.peak_mb <= MEMORY_LIMIT_MB,
        "one read after the outage": rejoined.bytes_per_event <= MOST_BYTES_RATIO * alone.bytes_per_event,
    }
    if missed := [target for target, is_met in targets.items() if not is_met]:
        sys.exit(f"missed: {', '.join(missed)}")


def run(binary: str, rate: int, healthy_seconds: int, outage_seconds: int) -> None:
    """Replicates a steady load into Hudi, HBase and Kudu at once, and stops HBase meanwhile."""
    # The broker advertises the proxy's address, so that all that it sends is counted.
    listener = socket.create_server(("127.0.0.1", 0))
    advertised = f"advertised.listeners=PLAINTEXT://127.0.0.1:{listener.getsockname()[1]}"
    with started("hbase") as zookeeper, started("kudu") as masters, started("kafka", advertised) as broker:
        proxy = CountingProxy(listener, broker)
        measure(binary, proxy, hbase_and_kudu(zookeeper, masters), rate, healthy_seconds, outage_seconds)
