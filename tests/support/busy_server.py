"""Prints how many slow turns of a service's loop it takes to echo a few messages on each of many streams."""

import asyncio
import time

import grpc

from nodemend_cli.process import serve

STREAMS, MESSAGES, MOST_TURNS = 300, 3, 900


async def echo(requests, context):
    async for request in requests:
        await context.write(request)


async def talk(call, messages):
    for _ in range(messages):
        await call.write(b"beat")
        assert await call.read() == b"beat"


async def main():
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        calls = [channel.stream_stream("/test/Echo")() for _ in range(STREAMS)]
        await asyncio.gather(*(talk(call, 1) for call in calls))
        talking, turns = asyncio.gather(*(talk(call, MESSAGES) for call in calls)), 0
        while not talking.done() and turns < MOST_TURNS:
            time.sleep(0.02)  # noqa: ASYNC251 (it stands for the aggregator's own work)
            await asyncio.sleep(0)
            turns += 1
        await talking
    await server.stop(None)
    print(turns)


if __name__ == "__main__":
    serve(main)
