"""PostgreSQL and MySQL as the benchmarks use them: their clients, their floors, and how each side reads them."""

import json
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

import orders
import servers
from measure import CORES
from orders_sql import COLUMNS

Options = dict[str, object]


class Database(ABC):
    """A server with the database `shop`. A reader of its log has a name, and gets what is written after `mark`."""

    NAME: ClassVar[str]
    # The source's `type`.
    TYPE: ClassVar[str]
    SERVER: ClassVar[str]
    SETTINGS: ClassVar[list[str]]
    USER: ClassVar[str]
    # Where SQL differs from the workload's names of types.
    TYPES: ClassVar[dict[str, str]]

    def __init__(self, address: str) -> None:
        self.port = int(address.rpartition(":")[2])

    @classmethod
    @contextmanager
    def started(cls) -> Iterator[Self]:
        with servers.started(cls.SERVER, *cls.SETTINGS) as address:
            database = cls(address)
            database.create()
            yield database

    def execute(self, sql: str) -> str:
        return subprocess.check_output(self.client(), input=sql, text=True).strip()

    def create_table(self, name: str) -> None:
        columns = ", ".join(f"{column} {self.TYPES.get(kind, kind)}" for column, kind in COLUMNS.items())
        self.execute(f"CREATE TABLE {name} ({columns}, PRIMARY KEY (id))")

    def load(self, script: Path) -> None:
        with script.open("rb") as statements:
            subprocess.run(self.client(), stdin=statements, check=True)

    def digest(self) -> str:
        """Of the rows of `orders`, as `orders.digest` gives it."""

        def typed(row: orders.Row) -> orders.Row:
            return row | {"price": float(str(row["price"])), "express": bool(row["express"])}

        return orders.digest(typed(json.loads(line)) for line in self.execute(self.rows_as_json()).splitlines())

    def source(self) -> Options:
        """The `source` of a job. The job's name gives it a slot or a server id of its own."""
        place: Options = {"hostname": "127.0.0.1", "port": self.port, "database-name": "shop"}
        return {"type": self.TYPE, "username": self.USER} | place

    def flink_options(self, reader: str, phase: str) -> Options:
        """Those of the Flink CDC table that reads the `snapshot` or the `log` of `orders`."""
        return {
            "connector": f"{self.TYPE}-cdc",
            "hostname": "127.0.0.1",
            "port": self.port,
            "username": self.USER,
            "password": "",
            "database-name": "shop",
            "table-name": "orders",
            "scan.incremental.snapshot.enabled": "true",
            # The defaults suit a small heap. Each chunk has a cost of its own, above all for the log beside it.
            "scan.incremental.snapshot.chunk.size": 100_000,
            "scan.incremental.snapshot.backfill.skip": "true",
            "scan.snapshot.fetch.size": 10_000,
            # With the defaults, the reader sleeps for half a second whenever it finds its short queue empty.
            "debezium.poll.interval.ms": 10,
            "debezium.max.batch.size": 8192,
            "debezium.max.queue.size": 32_768,
        }

    @abstractmethod
    def create(self) -> None:
        """Creates the database and the empty table `orders`."""

    @abstractmethod
    def client(self) -> list[str]:
        """Runs the statements on its standard input, and prints each result at once."""

    @abstractmethod
    def rows_as_json(self) -> str: ...

    @abstractmethod
    def mark(self, readers: list[str]) -> None: ...

    @abstractmethod
    def settle(self) -> None:
        """Does the work that the load has left, which would otherwise fall into a timed run."""

    @abstractmethod
    def floor(self, reader: str, phase: str) -> list[str]:
        """The database's own client, which prints the `snapshot` or the `log` of `orders`."""


class Postgres(Database):
    NAME = "PostgreSQL"
    TYPE = SERVER = USER = "postgres"
    SETTINGS: ClassVar = ["shared_buffers=1GB", "max_wal_size=20GB", "autovacuum=off"]
    TYPES: ClassVar = {"string": "text", "double": "double precision"}

    def tool(self, *arguments: str) -> list[str]:
        return [servers.script(self.SERVER), "tool", servers.INSTANCE, *arguments]

    def create(self) -> None:
        subprocess.run(self.tool("createdb", "shop"), check=True)
        self.create_table("orders")
        # Flink's documentation asks for whole old rows. Without them it keeps a copy of the table as its state.
        self.execute("ALTER TABLE orders REPLICA IDENTITY FULL; CREATE PUBLICATION orders FOR TABLE orders")

    def client(self) -> list[str]:
        return self.tool("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "shop")

    def rows_as_json(self) -> str:
        return "SELECT row_to_json(orders) FROM orders"

    def mark(self, readers: list[str]) -> None:
        for reader in readers:
            self.execute(f"SELECT pg_create_logical_replication_slot('{reader}', 'pgoutput')")

    def settle(self) -> None:
        self.execute("VACUUM ANALYZE orders; CHECKPOINT")

    def flink_options(self, reader: str, phase: str) -> Options:
        return super().flink_options(reader, phase) | {
            "schema-name": "public",
            "slot.name": reader,
            "decoding.plugin.name": "pgoutput",
            "debezium.publication.name": "orders",
            "scan.startup.mode": "initial" if phase == "snapshot" else "committed-offset",
        }

    def floor(self, reader: str, phase: str) -> list[str]:
        if phase == "snapshot":
            return [*self.client(), "--command=COPY orders TO STDOUT"]
        end = self.execute("SELECT pg_current_wal_lsn()")
        stream = ["--dbname=shop", f"--slot={reader}", f"--endpos={end}", "--no-loop", "--fsync-interval=0", "--file=-"]
        return self.tool("pg_recvlogical", "--start", *stream, "-oproto_version=1", "-opublication_names=orders")


class MySql(Database):
    NAME = "MySQL"
    TYPE = "mysql"
    # Flink CDC 3.5 needs `SHOW MASTER STATUS`, which later versions lack.
    SERVER = "mysql-8.0"
    USER = "root"
    # As in PostgreSQL's server, a commit does not wait for the disk.
    SETTINGS: ClassVar = [
        "--innodb-buffer-pool-size=1G",
        "--innodb-log-file-size=512M",
        "--innodb-flush-log-at-trx-commit=2",
        "--sync-binlog=0",
    ]
    TYPES: ClassVar = {"string": "varchar(200)", "boolean": "bit(1)"}

    def create(self) -> None:
        servers.call(self.SERVER, "sql", servers.INSTANCE, stdin="CREATE DATABASE shop")
        self.create_table("orders")

    def client(self) -> list[str]:
        return [servers.script(self.SERVER), "sql", servers.INSTANCE, "--unbuffered", "--quick", "shop"]

    def rows_as_json(self) -> str:
        cells = (f"'{name}', {name}{' + 0' if kind == 'boolean' else ''}" for name, kind in COLUMNS.items())
        return f"SELECT JSON_OBJECT({', '.join(cells)}) FROM orders"

    def mark(self, readers: list[str]) -> None:
        self.file, self.offset, *_ = self.execute("SHOW MASTER STATUS").split()

    def settle(self) -> None:
        self.execute("ANALYZE TABLE orders; FLUSH TABLES orders FOR EXPORT; UNLOCK TABLES")

    def flink_options(self, reader: str, phase: str) -> Options:
        options = super().flink_options(reader, phase) | {
            "server-id": f"5400-{5400 + CORES}",
            "server-time-zone": "UTC",
            "jdbc.properties.useSSL": "false",
        }
        if phase == "snapshot":
            return options
        return options | {
            "scan.startup.mode": "specific-offset",
            "scan.startup.specific-offset.file": self.file,
            "scan.startup.specific-offset.pos": self.offset,
        }

    def floor(self, reader: str, phase: str) -> list[str]:
        if phase == "snapshot":
            return [*self.client(), "--ssl-mode=DISABLED", "--execute=SELECT * FROM orders"]
        program = Path(self.execute("SELECT @@basedir"), "bin/mysqlbinlog")
        server = ["--host=127.0.0.1", f"--port={self.port}", f"--user={self.USER}", "--ssl-mode=DISABLED"]
        stretch = ["--read-from-remote-server", f"--start-position={self.offset}", "--to-last-log", self.file]
        # Without `--verbose`, this prints no rows.
        return [str(program), "--no-defaults", "--base64-output=DECODE-ROWS", *server, *stretch]
