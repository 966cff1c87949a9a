"""A missing, cut or corrupt file gives an error that names it: never a panic, never fewer rows."""

import json
import random

import pyarrow as pa
import pyarrow.orc
import pytest

from support.forge import Forge, field, record, write_avro

KINDS = ["metadata", "list", "manifest", "parquet", "avro", "orc", "positions", "equality", "vector"]


@pytest.fixture
def damaged(request, tmp_path):
    """A table with every kind of file, its right answer, and the file of the kind to damage."""
    table = Forge(tmp_path / "t", field(1, "id", "long"), field(2, "text", "string"), version=3)

    def rows(start):
        return [{"id": key, "text": f"row {key}"} for key in range(start, start + 300)]

    avro, orc = table.place("data/a.avro"), table.place("data/b.orc")
    write_avro(avro[0], record("r", id="long", text="string"), rows(600))
    pyarrow.orc.write_table(pa.Table.from_pylist(rows(900)), orc[0])
    first, second = table.parquet(rows(0)), table.parquet(rows(300))
    table.commit(first, second, table.describe(*avro, 300, []), table.describe(*orc, 300, []))
    deletes = (
        table.position_deletes([(first, 0)]),
        table.equality_deletes([{"id": 1}], [1]),
        table.deletion_vector(second, [0]),
    )
    table.commit(*deletes)
    paths = {
        "metadata": max(table.folder.glob("metadata/v*.json"), key=lambda path: int(path.name[1:].split(".")[0])),
        "list": table.metadata["snapshots"][-1]["manifest-list"],
        "manifest": table.manifests[0]["manifest_path"],
        "parquet": first.path,
        "avro": avro[0],
        "orc": orc[0],
        **dict(zip(KINDS[-3:], (file.path for file in deletes), strict=True)),
    }
    sql = f"SELECT count(id + 1) AS n, max(text) FROM iceberg_scan('{paths['metadata']}')"
    return sql, tmp_path / paths[request.param]


@pytest.mark.parametrize("damaged", KINDS, indirect=True)
def test_a_missing_cut_or_overwritten_file_is_named(lake, damaged):
    sql, path = damaged
    assert lake.column(sql) == [1197]
    whole = path.read_bytes()
    noise = random.Random(1).randbytes(len(whole))
    # A deletion vector is read without the Puffin footer after it.
    needed = len(whole) - (18 if path.suffix == ".puffin" else 0)
    for contents in [b"", whole[:3], whole[: needed // 2], whole[: needed - 1], noise]:
        path.write_bytes(contents)
        assert path.name in lake.error(sql), len(contents)
    path.unlink()
    assert path.name in lake.error(sql)


@pytest.mark.parametrize("damaged", ["list", "manifest", "avro"], indirect=True)
def test_an_avro_file_cut_after_its_header_is_not_taken_for_empty(lake, damaged):
    sql, path = damaged
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(whole[-16:]) + 16])
    assert path.name in lake.error(sql)


@pytest.mark.parametrize("damaged", KINDS[3:], indirect=True)
def test_flipped_bytes_never_panic_or_hang(lake, damaged):
    """These formats have no checksum on values, so a flip may go unseen; it must not cost the other rows."""
    sql, path = damaged
    whole, chance = path.read_bytes(), random.Random(2)
    for _ in range(12):
        contents = bytearray(whole)
        contents[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(contents)
        done = lake.attempt("query", "--format", "json", sql)
        assert path.name in done.stderr if done.returncode else json.loads(done.stdout)[0]["n"] >= 1196
