"""Writes Iceberg tables straight from the specification, with the features that PyIceberg cannot write."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import struct
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.transforms import parse_transform
from pyiceberg.types import PrimitiveType

Json = dict[str, Any]
PATH_FIELD = {"id": 2147483546, "name": "file_path", "type": "string", "required": True}
POSITION_FIELD = {"id": 2147483545, "name": "pos", "type": "long", "required": True}
TRUNCATED_LENGTH = 16
FIRST_COMMIT_MS = 1_767_225_600_000
HOUR_MS = 3_600_000


def field(field_id: int, name: str, kind: str | Json, **extra: Any) -> Json:
    return {"id": field_id, "name": name, "type": kind, "required": False} | {
        key.replace("_", "-"): value for key, value in extra.items()
    }


def struct_of(*fields: Json) -> Json:
    return {"type": "struct", "fields": list(fields)}


def list_of(element_id: int, element: str | Json) -> Json:
    return {"type": "list", "element-id": element_id, "element": element, "element-required": False}


def map_of(key_id: int, value: str | Json) -> Json:
    ids = {"key-id": key_id, "value-id": key_id + 1}
    return {"type": "map", "key": "string", "value": value, "value-required": False} | ids


def parsed(fields: Sequence[Json]) -> Schema:
    return Schema.model_validate(struct_of(*fields))


@dataclasses.dataclass
class File:
    """A manifest entry's `data_file`, and the partition spec it was written with."""

    entry: Json
    spec_id: int

    @property
    def path(self) -> str:
        return str(self.entry["file_path"])


def record(name: str, **fields: Any) -> Json:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def optional(kind: Any) -> list[Any]:
    return ["null", kind]


def by_field_id(name: str, value: str) -> list[Any]:
    return optional({"type": "array", "logicalType": "map", "items": record(name, key="int", value=value)})


class Forge:
    """Dates are days and timestamps microseconds, both since 1970. Commits are an hour apart."""

    def __init__(self, folder: Path, *fields: Json, version: int = 2, recorded_as: str | None = None) -> None:
        self.folder, self.location = folder, recorded_as or str(folder)
        self.numbers = itertools.count()
        self.manifests: list[Json] = []
        self.metadata: Json = {
            "format-version": version,
            "table-uuid": "00000000-0000-4000-8000-000000000000",
            "location": self.location,
            "last-column-id": 999,
            "last-partition-id": 1999,
            "last-updated-ms": 0,
            "schemas": [],
            "partition-specs": [],
            "snapshots": [],
            "snapshot-log": [],
            "refs": {},
            "properties": {},
        }
        (folder / "metadata").mkdir(parents=True)
        self.set_schema(*fields)
        self.set_spec()

    @property
    def sql(self) -> str:
        return f"iceberg_scan('{self.folder}')"

    def set_schema(self, *fields: Json) -> None:
        self.fields = list(fields)
        self.metadata["current-schema-id"] = len(self.metadata["schemas"])
        self.metadata["schemas"].append(struct_of(*fields) | {"schema-id": len(self.metadata["schemas"])})

    def set_spec(self, *parts: tuple[int, str]) -> None:
        """Each part is a source field id and a transform."""
        self.spec_id = self.metadata["default-spec-id"] = len(self.metadata["partition-specs"])
        fields = [
            {"source-id": source, "transform": transform, "name": f"p{index}", "field-id": 1000 + next(self.numbers)}
            for index, (source, transform) in enumerate(parts)
        ]
        self.metadata["partition-specs"].append({"spec-id": self.spec_id, "fields": fields})

    def partition_of(self, row: Json) -> tuple[Any, ...]:
        def value(part: Json) -> Any:
            source = parsed([each for each in self.fields if each["id"] == part["source-id"]]).fields[0]
            return parse_transform(part["transform"]).transform(source.field_type)(row.get(source.name))

        return tuple(map(value, self.metadata["partition-specs"][self.spec_id]["fields"]))

    def place(self, name: str) -> tuple[Path, str]:
        """A new file's real path, and the path that the metadata records."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path, f"{self.location}/{name}"

    def describe(self, path: Path, recorded: str, rows: int, partition: Sequence[Any], **entry: Any) -> File:
        values = {f"p{index}": value for index, value in enumerate(partition)}
        basics = {"content": 0, "file_path": recorded, "file_format": path.suffix[1:].upper(), "partition": values}
        return File(basics | {"record_count": rows, "file_size_in_bytes": path.stat().st_size} | entry, self.spec_id)

    def parquet(
        self,
        rows: Sequence[Json],
        fields: Sequence[Json] | None = None,
        *,
        partition: Sequence[Any] | None = None,
        metrics: Iterable[str] = ("nulls", "nans", "bounds"),
        group_rows: int | None = None,
        folder: str = "data",
        **entry: Any,
    ) -> File:
        """A file of one partition: by default, that of its first row."""
        fields = fields or self.fields
        path, recorded = self.place(f"{folder}/{next(self.numbers)}.parquet")
        table = pa.Table.from_pylist(list(rows), schema_to_pyarrow(parsed(fields)))
        pq.write_table(table, path, row_group_size=group_rows)
        partition = self.partition_of(rows[0]) if partition is None else partition
        return self.describe(path, recorded, len(rows), partition, **measure(rows, fields, set(metrics)), **entry)

    def position_deletes(self, targets: Sequence[tuple[File, int]], **options: Any) -> File:
        rows = [{"file_path": path, "pos": at} for path, at in sorted((file.path, at) for file, at in targets)]
        partition = list(targets[0][0].entry["partition"].values())
        deletes = self.parquet(rows, [PATH_FIELD, POSITION_FIELD], partition=partition, content=1, **options)
        return dataclasses.replace(deletes, spec_id=targets[0][0].spec_id)

    def equality_deletes(self, rows: Sequence[Json], ids: Sequence[int], **options: Any) -> File:
        fields = options.pop("fields", None) or [each for each in self.fields if each["id"] in ids]
        return self.parquet(rows, fields, content=2, equality_ids=list(ids), **options)

    def deletion_vector(self, target: File, positions: Sequence[int]) -> File:
        """Takes fewer than 4,096 positions, all below 65,536: one Roaring array container."""
        header = struct.pack("<QIIIHHI", 1, 0, 12346, 1, 0, len(positions) - 1, 16)
        body = b"\xd1\xd3\x39\x64" + header + struct.pack(f"<{len(positions)}H", *sorted(positions))
        blob = struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))
        path, recorded = self.place(f"data/{next(self.numbers)}.puffin")
        path.write_bytes(b"PFA1" + blob + b"PFA1{}" + struct.pack("<II", 2, 0) + b"PFA1")
        where = {"referenced_data_file": target.path, "content_offset": 4, "content_size_in_bytes": len(blob)}
        partition = list(target.entry["partition"].values())
        deletes = self.describe(path, recorded, len(positions), partition, content=1, **where)
        return dataclasses.replace(deletes, spec_id=target.spec_id)

    def commit(self, *files: File, codec: str = "deflate") -> int:
        """Adds a snapshot, and returns its id. With no files, writes only the metadata."""
        sequence = len(self.metadata["snapshots"]) + 1
        if files:
            groups = itertools.groupby(files, lambda file: (file.spec_id, file.entry["content"] > 0))
            self.manifests += [self.manifest(list(group), sequence, codec) for _, group in groups]
            path, recorded = self.place(f"metadata/snap-{sequence}.avro")
            write_avro(path, LIST_ENTRY, self.manifests, codec)
            moment = {"snapshot-id": 100 + sequence, "timestamp-ms": FIRST_COMMIT_MS + (sequence - 1) * HOUR_MS}
            data_files = sum(each["added_files_count"] for each in self.manifests if each["content"] == 0)
            summary = {"operation": "append", "total-data-files": str(data_files)}
            snapshot = {"sequence-number": sequence, "manifest-list": recorded, "summary": summary}
            lineage = {"parent-snapshot-id": self.metadata.get("current-snapshot-id")}
            self.metadata["snapshots"].append(
                moment | snapshot | lineage | {"schema-id": self.metadata["current-schema-id"]}
            )
            self.metadata["snapshot-log"].append(moment)
            self.metadata["current-snapshot-id"] = 100 + sequence
        (self.folder / f"metadata/v{next(self.numbers)}.metadata.json").write_text(json.dumps(self.metadata))
        return 100 + sequence

    def manifest(self, files: Sequence[File], sequence: int, codec: str) -> Json:
        types = [self.result_type(part) for part in self.metadata["partition-specs"][files[0].spec_id]["fields"]]
        avro_types = {"date": "int", "timestamp": "long", "timestamptz": "long"}
        partition = record("r102", **{f"p{i}": optional(avro_types.get(str(t), str(t))) for i, t in enumerate(types)})
        data_file = record(
            "r2",
            content="int",
            file_path="string",
            file_format="string",
            partition=partition,
            record_count="long",
            file_size_in_bytes="long",
            **{name: by_field_id(name, "long") for name in ("null_value_counts", "nan_value_counts")},
            **{name: by_field_id(name, "bytes") for name in ("lower_bounds", "upper_bounds")},
            equality_ids=optional({"type": "array", "items": "int"}),
            referenced_data_file=optional("string"),
            **{name: optional("long") for name in ("content_offset", "content_size_in_bytes")},
        )
        path, recorded = self.place(f"metadata/{next(self.numbers)}-m0.avro")
        schema = record("manifest_entry", status="int", sequence_number=optional("long"), data_file=data_file)
        write_avro(path, schema, [{"status": 1, "data_file": file.entry} for file in files], codec)

        def summary(index: int) -> Json:
            values = [file.entry["partition"][f"p{index}"] for file in files]
            present = [value for value in values if value is not None]
            bounds = [to_bytes(types[index], pick(present)) if present else None for pick in (min, max)]
            return {"contains_null": None in values, "lower_bound": bounds[0], "upper_bound": bounds[1]}

        return {
            "manifest_path": recorded,
            "partition_spec_id": files[0].spec_id,
            "sequence_number": sequence,
            "content": int(files[0].entry["content"] > 0),
            "added_files_count": len(files),
            "existing_files_count": 0,
            "partitions": [summary(index) for index in range(len(types))],
        }

    def result_type(self, part: Json) -> Any:
        known = [each for schema in self.metadata["schemas"] for each in schema["fields"]]
        source = parsed([each for each in known if each["id"] == part["source-id"]][-1:]).fields[0]
        return parse_transform(part["transform"]).result_type(source.field_type)


SUMMARY = record("r508", contains_null="boolean", lower_bound=optional("bytes"), upper_bound=optional("bytes"))
LIST_ENTRY = record(
    "manifest_file",
    manifest_path="string",
    partition_spec_id="int",
    content="int",
    sequence_number="long",
    added_files_count="int",
    existing_files_count="int",
    partitions={"type": "array", "items": SUMMARY},
)


def write_avro(path: Path, schema: Json, records: Iterable[Json], codec: str = "deflate") -> None:
    with path.open("wb") as output:
        fastavro.writer(output, schema, records, codec=codec)


def measure(rows: Sequence[Json], fields: Sequence[Json], metrics: set[str]) -> Json:
    """Column metrics as Java writes them: NaN left out of the bounds, and long text cut short."""
    found: Json = {name: [] for name in ("null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")}
    for column in parsed(fields).fields:
        if not isinstance(column.field_type, PrimitiveType):
            continue
        values = [row.get(column.name) for row in rows]
        present = [value for value in values if value is not None]
        ordered = [value for value in present if not (isinstance(value, float) and math.isnan(value))]
        entries: Json = {}
        if "nulls" in metrics:
            entries["null_value_counts"] = len(values) - len(present)
        if "nans" in metrics and str(column.field_type) in ("float", "double"):
            entries["nan_value_counts"] = len(present) - len(ordered)
        if "bounds" in metrics and ordered:
            lower, upper = min(ordered), max(ordered)
            if isinstance(upper, str) and column.name != "file_path":
                lower = lower[:TRUNCATED_LENGTH]
                if len(upper) > TRUNCATED_LENGTH:
                    upper = upper[: TRUNCATED_LENGTH - 1] + chr(ord(upper[TRUNCATED_LENGTH - 1]) + 1)
            entries |= {"lower_bounds": to_bytes(column.field_type, lower)}
            entries |= {"upper_bounds": to_bytes(column.field_type, upper)}
        for name, value in entries.items():
            found[name].append({"key": column.field_id, "value": value})
    return found
