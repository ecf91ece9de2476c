"""The first moments of an agent's stream, over real gRPC, which lets only one operation send a stream's headers."""

import asyncio
import contextlib

import grpc
import pytest

from nodemend.v1 import agent_pb2 as pb
from nodemend.v1.agent_pb2_grpc import AgentServiceStub, add_AgentServiceServicer_to_server
from nodemend_aggregator.fleet import Fleet
from nodemend_aggregator.intake import Intake
from nodemend_aggregator.settings import Settings
from tests.support.builders import config, hello


@contextlib.asynccontextmanager
async def just_linked():
    """Gives the intake and the agent's call, in the turn of the loop after its name was claimed."""
    intake, server = Intake(Fleet(None, []), Settings(config())), grpc.aio.server()
    add_AgentServiceServicer_to_server(intake, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel, asyncio.timeout(10):
            call = AgentServiceStub(channel).Connect()
            greeting = asyncio.create_task(call.write(pb.ConnectRequest(hello=hello())))
            while not intake.links:  # noqa: ASYNC110 (it must not miss a turn)
                await asyncio.sleep(0)
            yield intake, call
            await greeting
    finally:
        await server.stop(0)


async def test_settings_that_are_pushed_to_all_reach_an_agent_that_is_just_arriving():
    async with just_linked() as (intake, call):
        intake.push_settings()
        assert [(await call.read()).WhichOneof("body") for _ in range(2)] == ["welcome", "welcome"]


async def test_a_command_does_not_overtake_the_welcome():
    async with just_linked() as (intake, call):
        intake.links["n1"].send(pb.ConnectResponse(command=pb.Command(id=1)))
        assert [(await call.read()).WhichOneof("body") for _ in range(2)] == ["welcome", "command"]


async def test_an_agent_is_told_when_its_new_stream_is_ended():
    async with just_linked() as (intake, call):
        intake.links["n1"].hang_up()
        with pytest.raises(grpc.RpcError, match="a newer one took its place"):
            _ = [message async for message in call]
