"""Registers schemas and encodes messages with Confluent's own client.

Arguments: the registry's URL, a topic to name the subjects after, `text` or `compiled` for how schemas are registered,
and a JSON list of [key, value]. Each of those is null, or [a .proto file of this folder, the full name of a
message, its content in Protobuf's text format]. Prints a JSON list of [key, value] in hex.
"""

import base64
import json
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from grpc_tools import protoc

FOLDER = Path(__file__).parent
KNOWN_MODULES = [
    *(f"google.protobuf.{name}" for name in ["descriptor", "duration", "struct", "timestamp", "wrappers"]),
    *(f"google.type.{name}" for name in ["date", "decimal", "timeofday"]),
    *(f"confluent_kafka.schema_registry.confluent.{name}" for name in ["meta", "type.decimal"]),
]


@cache
def compile_file(name: str) -> Any:
    """Each file gets a pool of its own, since versions of a schema share their names."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in KNOWN_MODULES:
        known.file.add().ParseFromString(import_module(f"{module}_pb2").DESCRIPTOR.serialized_pb)
    with tempfile.NamedTemporaryFile() as given, tempfile.NamedTemporaryFile() as made:
        Path(given.name).write_bytes(known.SerializeToString())
        options = [f"-I{FOLDER}", f"--descriptor_set_in={given.name}", f"-o{made.name}", "--include_imports"]
        if protoc.main(["protoc", *options, name]) != 0:
            sys.exit(f"cannot compile {name}")
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(made.name).read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return pool


def as_text(schema: Schema) -> Schema:
    file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema.schema_str or ""))
    return Schema((FOLDER / file.name).read_text(), schema.schema_type, schema.references)


class TextClient(SchemaRegistryClient):
    """Registers a schema as its text, as Java's client does. Confluent's server returns every schema in that form."""

    def register_schema_full_response(self, subject_name: str, schema: Schema, *more: Any, **named: Any) -> Any:
        return super().register_schema_full_response(subject_name, as_text(schema), *more, **named)

    def lookup_schema(self, subject_name: str, schema: Schema, *more: Any, **named: Any) -> Any:
        return super().lookup_schema(subject_name, as_text(schema), *more, **named)


def main() -> None:
    url, topic, form, messages = sys.argv[1:]
    registry = {"text": TextClient, "compiled": SchemaRegistryClient}[form]({"url": url})

    @cache
    def serializer(file: str, name: str) -> Any:
        kind = message_factory.GetMessageClass(compile_file(file).FindMessageTypeByName(name))
        return kind, ProtobufSerializer(kind, registry, {"subject.name.strategy.type": "TOPIC"})

    def encode(part: list[str] | None, field: MessageField) -> str | None:
        if part is None:
            return None
        file, name, content = part
        kind, serialize = serializer(file, name)
        return bytes(serialize(text_format.Parse(content, kind()), SerializationContext(topic, field))).hex()

    encoded = [
        [encode(key, MessageField.KEY), encode(value, MessageField.VALUE)] for key, value in json.loads(messages)
    ]
    json.dump(encoded, sys.stdout)


if __name__ == "__main__":
    main()
