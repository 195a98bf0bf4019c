"""The command line of `cargo xtask bench`, which runs this file in the pinned Python environment."""

import argparse
import os
import sys
from collections.abc import Callable

import database_to_hudi
import databases
import growth
import independent_sinks
import kafka_to_hbase
import kafka_to_hudi
import kudu_to_kudu
import many_tables
import suite
import validate
import verify
import workers


class Parser(argparse.ArgumentParser):
    """The options of one benchmark. They become the keyword arguments of its function."""

    def __init__(self, name: str, benchmark: Callable[..., None]) -> None:
        super().__init__(f"cargo xtask bench {name}".strip(), description=benchmark.__doc__)
        self.benchmark = benchmark
        self.add_argument("--binary", type=os.path.abspath, metavar="PATH", help="Runs this binary, and builds none.")

    def number(self, flag: str, default: int, least: int, meaning: str, most: int = 10**12) -> None:
        def number(text: str) -> int:
            if not least <= int(text) <= most:
                raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
            return int(text)

        self.add_argument(flag, type=number, default=default, metavar="N", help=f"{meaning} Default: {default}.")

    def some_of(self, flag: str, words: list[str], meaning: str) -> None:
        def some(text: str) -> list[str]:
            if unknown := set(text.split(",")) - set(words):
                raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}")
            return text.split(",")

        self.add_argument(flag, type=some, default=words, metavar=",".join(words), help=f"{meaning} Default: all.")

    def switch(self, flag: str, meaning: str) -> None:
        self.add_argument(flag, action="store_true", help=meaning)

    def json(self) -> None:
        self.add_argument("--json", dest="as_json", action="store_true", help="Prints the report as JSON.")

    def settings(self, meaning: str) -> None:
        self.add_argument("--set", dest="settings", action="append", default=[], metavar="PATH=VALUE", help=meaning)


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def parsers() -> dict[str, Parser]:
    """By the benchmark's name, which is empty for the suite."""
    named: dict[str, Parser] = {}

    def add(name: str, benchmark: Callable[..., None]) -> Parser:
        return named.setdefault(name, Parser(name, benchmark))

    options = add("", suite.run)
    options.number("--events", 2_000_000, 50_000, "Change events, or rows for Kudu. The last two jobs get a quarter.")
    options.number("--runs", 3, 1, "Runs of each side. The figures are medians, and each ratio has its spread.")
    options.some_of("--only", suite.JOBS, "The jobs to run.")
    options.json()

    options = add("hudi", kafka_to_hudi.run)
    options.number("--events", 2_000_000, 1000, "Change events in the topic.")
    options.number("--runs", 1, 1, "Runs of each side. The figures are medians.")
    options.switch("--compact", "Both sides compact every 5 commits.")
    options.switch("--uuid", "The keys are UUIDs, and updates are spread over the whole table.")
    indexes = kafka_to_hudi.GLOBAL_INDEXES
    options.add_argument("--global-index", choices=indexes, default=indexes[0], help="Spark's index, with --uuid.")
    options.switch("--no-peer", "Leaves out the Spark job. Spark still checks the table.")
    options.settings("Passed on to `anabranch run`. May be repeated.")
    options.json()

    options = add("hbase", kafka_to_hbase.run)
    options.number("--events", 2_000_000, 100_000, "Change events in the topic.")
    options.some_of("--buffers", list(kafka_to_hbase.BUFFERS), "The buffer settings of both sides.")
    options.number("--latency-seconds", 20, 0, "How long each preset's latency is measured, or 0.", most=45)
    options.switch("--no-peer", "Leaves out the Flink job.")
    options.settings("Passed on to `anabranch run`. May be repeated.")
    options.json()

    options = add("kudu", kudu_to_kudu.run)
    options.number("--rows", 2_000_000, 1000, "Rows in the table.")
    options.number("--runs", 3, 1, "Runs of each snapshot. The figures are medians.")
    options.add_argument("--threads", type=numbers, default="1,2,4,8", help="The thread counts of `kudu table copy`.")
    options.switch("--no-diffs", "Leaves out the diff cycles.")
    options.settings("Added to the tuned settings. May be repeated.")
    options.json()

    for kind in [databases.Postgres, databases.MySql]:
        options = add(kind.TYPE, database_to_hudi.run)
        options.set_defaults(kind=kind)
        options.number("--events", 2_000_000, 1000, "Changes in the log. The snapshot has the rows that they leave.")
        options.number("--runs", 1, 1, "Runs of each side. The figures are medians.", most=20)
        options.some_of("--only", database_to_hudi.PARTS, "The parts to run.")
        options.number("--latency-seconds", 20, 1, "How long the latency is measured at each rate.", most=600)
        options.switch("--no-peer", "Leaves out the Flink jobs.")
        options.settings("Passed on to `anabranch run`. May be repeated.")
        options.json()

    options = add("tables", many_tables.run)
    options.number("--tables", 200, 1, "Tables, each with a topic of its own.", most=1000)
    options.number("--events", 1_000_000, 1000, "Change events in all.")
    options.number("--memory-limit", 256, 64, "The job's `memory-limit`, in MB.")
    options.some_of("--sinks", ["hudi", "hbase", "kudu"], "The sinks that the job feeds.")

    options = add("sinks", independent_sinks.run)
    options.number("--rate", 2000, 100, "Change events in each second.", most=20_000)
    options.number("--healthy-seconds", 60, 10, "The length of each phase in which all sinks are up.", most=600)
    options.number("--outage-seconds", 300, 10, "How long HBase's region server is down.", most=1200)

    options = add("workers", workers.run)
    options.number("--rate", 4000, 100, "Change events in each second.", most=20_000)
    options.number("--seconds", 25, 5, "The length of each run's load.", most=600)

    options = add("growth", growth.run)
    options.add_argument("words", nargs="*", metavar="WORD", help="Runs only the cases whose names hold one of these.")

    add("validate", validate.run).number("--files", 1000, 1, "The number of config files.")
    add("verify", verify.run).number("--rows", 20_000_000, 1000, "Rows in the table.")
    named[""].epilog = f"A first argument names a single benchmark: {', '.join(filter(None, named))}."
    return named


def main() -> None:
    named = parsers()
    arguments = sys.argv[1:]
    parser = named[arguments.pop(0) if arguments and arguments[0] in named else ""]
    parser.benchmark(**vars(parser.parse_args(arguments)))


if __name__ == "__main__":
    main()
