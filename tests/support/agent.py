"""`lakelens mcp`, driven by the official MCP client from code that is not async."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from decimal import Decimal
from pathlib import Path
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.types import TextContent, Tool

TIMEOUT_SECONDS = 240


@dataclasses.dataclass(frozen=True)
class Reply:
    text: str
    is_error: bool

    def json(self) -> dict[str, Any]:
        """Fractions come as `Decimal`, so that no digit is lost here."""
        assert not self.is_error, self.text

        def refuse(word: str) -> None:
            raise ValueError(f"{word} is not JSON")

        parsed: dict[str, Any] = json.loads(self.text, parse_float=Decimal, parse_constant=refuse)
        return parsed

    def error(self) -> str:
        assert self.is_error, self.text
        return self.text


@dataclasses.dataclass(frozen=True)
class Agent:
    portal: BlockingPortal
    client: Client

    def tools(self) -> list[Tool]:
        return self.portal.call(self.client.list_tools).tools

    def start(self, tool: str, /, **arguments: Any) -> Future[Reply]:
        """Cancelling the future cancels the request."""

        async def call() -> Reply:
            result = await self.client.call_tool(tool, arguments)
            [content] = result.content
            assert isinstance(content, TextContent)
            return Reply(content.text, result.is_error)

        return self.portal.start_task_soon(call)

    def call(self, tool: str, /, **arguments: Any) -> Reply:
        return self.start(tool, **arguments).result()

    def query(self, sql: str) -> dict[str, Any]:
        return self.call("query", sql=sql).json()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """All of the last result, as tuples."""
        reply = self.query(sql)
        assert "truncated" not in reply, reply["truncated"]
        return [tuple(row.values()) for row in reply["rows"]]

    def error(self, sql: str) -> str:
        return self.call("query", sql=sql).error()


@contextlib.contextmanager
def connected(
    binary: str | Path, environment: Mapping[str, str], *options: str, folder: Path | None = None
) -> Iterator[Agent]:
    """Starts `lakelens mcp` with `options`, in `folder`, and ends it afterwards."""
    server = StdioServerParameters(command=str(binary), args=["mcp", *options], env=dict(environment), cwd=folder)
    client = Client(server, read_timeout_seconds=TIMEOUT_SECONDS)
    with start_blocking_portal() as portal:
        session = portal.wrap_async_context_manager(client)
        session.__enter__()
        try:
            yield Agent(portal, client)
        finally:
            # Told of an exception, the client would bury it in exception groups.
            session.__exit__(None, None, None)
