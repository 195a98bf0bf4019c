"""What HBase must hold after the `orders` workload, in the form that `hbase/Check.java` reads."""

import struct
import zlib
from collections.abc import Iterator

from orders import DEFAULT_SEED, final_table

FORMATS = {"customer_id": ">q", "quantity": ">i", "price": ">d", "updated_ms": ">q"}


def cell(name: str, value: object) -> bytes:
    match value:
        case None:
            return b"null"
        case bool():
            return b"\xff" if value else b"\x00"
        case str():
            return value.encode()
        case _:
            return struct.pack(FORMATS[name], value)


def digests(events: int) -> Iterator[bytes]:
    """For each row that is left, its row key and a CRC-32 of its cells as Flink encodes them."""
    table = final_table(events, DEFAULT_SEED)
    for row_id in sorted(table):
        cells = ((name, cell(name, value)) for name, value in sorted(table[row_id].items()) if name != "id")
        checksum = zlib.crc32(b"".join(name.encode() + bytes([len(value)]) + value for name, value in cells))
        yield struct.pack(">qI", row_id, checksum)
