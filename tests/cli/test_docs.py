"""The SQL in the README and the docs runs as written, and their links lead somewhere."""

import collections
import gzip
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest

from support import oracles
from support.clickhouse import ClickHouse
from support.databases import Databases
from support.seaweedfs import BUCKET, KEYS
from support.signing import send

ROOT = Path(__file__).parents[2]
PAGES = {path.relative_to(ROOT).as_posix(): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^[ \t>]*(```+|~~~+)[ \t]*(\w*).*\n((?s:.*?))^[ \t>]*\1[ \t]*$", re.MULTILINE)
EVENT = b'{"event_time": "2025-03-01 09:00:00", "user_id": 7}\n'
LOG = b'{"time": "2025-03-01T09:00:00", "host": "WEB-1", "level": "error"}\n'


def script_of(text):
    """A page's SQL blocks as one script. All else is blanked, so an error gives the page's own line."""
    script = ""
    for block in FENCE.finditer(text):
        if block[2].lower() == "sql":
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + block[3] + ";"
    return script


class Stage:
    """A home, a working folder and a bucket, for what a page's examples take for granted."""

    def __init__(self, lake, folder, server, name, request):
        self.lake, self.folder, self.server, self.name = lake, folder, server, name
        self.request, self.renames = request, {}
        lake.use_keys(KEYS)
        lake.environment |= {"AWS_ENDPOINT_URL": server.s3, "AWS_ENDPOINT_URL_S3": server.s3}
        assert send("PUT", f"{server.s3}/{name}", KEYS, "s3").status == 200

    def put(self, files):
        for name, content in files.items():
            content = gzip.compress(content) if name.endswith(".gz") else content
            if name.startswith("s3://"):
                url = f"{self.server.s3}/{self.name}/{name.removeprefix('s3://')}"
                assert send("PUT", url, KEYS, "s3", content).status == 200
            else:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(content)

    def run(self, script):
        """Each bucket becomes a folder of this one, and each web server the loopback one."""
        script = re.sub(r"\b(s3[an]?)://", rf"\1://{self.name}/", script)
        script = re.sub(r"\bhttps?://[^/'\s]+", f"{self.server.s3}/{self.name}", script)
        assert set(re.findall(r"(\w+)://", script)) <= {"s3", "s3a", "s3n", "http", "file"}, "It would leave this host"
        for old, new in self.renames.items():
            script = script.replace(old, new)
        return self.lake.results(script)


def for_files(stage):
    stage.put(
        {
            "orders.csv": b"id,total\n1,12.5\n",
            "logs/2025/a.jsonl.gz": LOG,
            "prices.txt": b"day;price\n01/02/2025;3\n",
            "s3://dumps/events/a.json.gz": EVENT,
        }
    )


def for_fresh(stage):
    stage.put(
        {
            "inbox/a.csv": b"event_time,user_id\n2025-03-01 08:00:00,6\n",
            "s3://dumps/events/2025/a.json.gz": EVENT,
            "prices/a.txt": b"item;price\ntea;3\n",
            "logs/a.jsonl": LOG,
        }
    )


def for_export(stage):
    stage.run(
        "CREATE SCHEMA shop; CREATE TABLE shop.orders AS SELECT 1 AS id, 12.5 AS total, 'EU' AS region, 2025 AS year"
    )


def for_tables(stage):
    stage.run("CREATE TABLE orders AS SELECT 1 AS id")
    table, copy = oracles.local_catalog(stage.lake.home).load_table("main.orders"), stage.folder / "backup/orders"
    shutil.copytree(table.location().removeprefix("file://"), copy)
    shutil.copy(table.metadata_location.removeprefix("file://"), copy / "metadata/v12.metadata.json")
    files = [path for path in copy.rglob("*") if path.is_file()]
    stage.put({f"s3://archive/orders/{path.relative_to(copy)}": path.read_bytes() for path in files})
    stage.run("DROP TABLE orders")


def for_databases(stage):
    """The servers are shared between tests, so each namespace gets a name of its own."""
    lake, name, server = stage.lake, stage.name, stage.server
    postgres, clickhouse = Databases.from_environment().postgres, ClickHouse().__enter__()
    stage.request.addfinalizer(clickhouse.__exit__)
    postgres.create_namespace(name)
    postgres.create_table(f"{name}.customers", "id bigint, country text", "VALUES (1, 'FR')")
    clickhouse.create_namespace(name)
    clickhouse.create_table(f"{name}.clicks", "customer Int64", "VALUES (1), (1)")
    lake.connect("crm", *postgres.options())
    lake.connect("events", *clickhouse.options(database=name))
    lake.connect(
        "lake", "--writable", kind="seaweedfs", uri=server.catalog, warehouse=f"s3://{BUCKET}", s3_endpoint=server.s3
    )
    stage.run(f"CREATE SCHEMA lake.{name}; CREATE TABLE lake.{name}.orders AS SELECT 1 AS customer, 12.5 AS amount")
    stage.renames = {"lake.sales.": f"lake.{name}.", "crm.public.": f"crm.{name}."}


SETUPS = {
    "docs/databases.md": for_databases,
    "docs/export.md": for_export,
    "docs/files.md": for_files,
    "docs/fresh.md": for_fresh,
    "docs/tables.md": for_tables,
}


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if script_of(path.read_text())])
def test_a_pages_examples_run(page, lake, server, namespace, tmp_path, monkeypatch, request):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    stage, script = Stage(lake, folder, server, namespace, request), script_of(PAGES[page].read_text())
    if page in SETUPS:
        SETUPS[page](stage)
    assert len(stage.run(script)) >= len(re.findall(r"\S;$", script, re.MULTILINE)), "A statement did not run"
    # A comment that is only a file's name says what the statement above it writes.
    for written in re.findall(r"^-- (\S+\.\w+)$", script, re.MULTILINE):
        assert (folder / written).is_file(), written


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_overlooked(page):
    text = PAGES[page].read_text()
    assert not re.search("```|~~~", FENCE.sub("", text)), "A block is not closed"
    for _, language, code in FENCE.findall(text):
        looks_like_sql = re.match(r"\s*(SELECT|WITH|FROM|CREATE|INSERT|COPY|ALTER|SET|SHOW|EXPLAIN) ", code)
        assert language.lower() == "sql" or not looks_like_sql, code
    assert script_of(text) or page not in SETUPS


def anchors(path):
    """As GitHub makes them."""
    seen, found = collections.Counter(), set()
    for heading in re.findall(r"^#+ +(.*?) *$", FENCE.sub("", path.read_text()), re.MULTILINE):
        words = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading).lower()
        slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_resolve(page):
    prose = re.sub(r"(`+).+?\1", "code", FENCE.sub("", PAGES[page].read_text()))
    links = re.findall(r"""(?:\]\(|^\[[^\]]+\]: *|\b(?:src|href)=")([^)\s"]+)""", prose, re.MULTILINE)

    def resolves(link):
        name, _, anchor = unquote(link).partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links if not re.match(r"\w+:", link) and not resolves(link)] == []
