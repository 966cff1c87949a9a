"""A TCP relay that holds each request for a while, as a distant server would. Usage: DELAY_MS FROM:TO ..."""

import asyncio
import sys
from typing import cast


class Side(asyncio.Protocol):
    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.peer: Side | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.peer and self.peer.transport:
            self.peer.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.peer and self.peer.transport:
            self.peer.transport.close()


class Client(Side):
    def __init__(self, delay: float, port: int) -> None:
        super().__init__()
        self.delay, self.port = delay, port

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.connecting = asyncio.create_task(self.connect())

    async def connect(self) -> None:
        _, server = await asyncio.get_running_loop().create_connection(Side, "127.0.0.1", self.port)
        self.peer, server.peer = server, self

    def data_received(self, data: bytes) -> None:
        def forward(_: object) -> None:
            Side.data_received(self, data)

        asyncio.get_running_loop().call_later(self.delay, self.connecting.add_done_callback, forward)


async def main(delay_ms: str, *routes: str) -> None:
    async def serve(listen: int, target: int) -> None:
        loop = asyncio.get_running_loop()
        await loop.create_server(lambda: Client(int(delay_ms) / 1000, target), "127.0.0.1", listen, backlog=1024)

    for route in routes:
        await serve(*map(int, route.split(":")))
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
