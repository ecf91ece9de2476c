"""The downward half of one agent's stream."""

import asyncio
import itertools
from collections.abc import Callable

import grpc

from nodemend.text import printable
from nodemend.v1 import agent_pb2 as pb
from nodemend_aggregator.refusal import Refusal

BACKLOG = 64  # messages; an agent that leaves more unread loses its stream
ANSWER_SECONDS = 5.0


class Link:
    def __init__(self, hello: pb.Hello, hang_up: Callable[[], None]) -> None:
        self.hello = hello
        self.hang_up = hang_up
        self.outgoing: asyncio.Queue[pb.ConnectResponse | None] = asyncio.Queue()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[str]] = {}

    def send(self, message: pb.ConnectResponse) -> None:
        if self.outgoing.qsize() >= BACKLOG:
            self.hang_up()
        else:
            self.outgoing.put_nowait(message)

    async def ask(self, command: pb.Command) -> None:
        """Sends a command and waits until the agent has accepted it."""
        number = next(self._ids)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        message = pb.ConnectResponse(command=command)
        message.command.id = number
        self.send(message)
        try:
            error = await asyncio.wait_for(answer, ANSWER_SECONDS)
        except TimeoutError:
            error = f"its agent did not answer within {ANSWER_SECONDS:g} s"
        finally:
            del self._waiting[number]
        if error:
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, f"{self.hello.node}: {error}")

    def answered(self, result: pb.CommandResult) -> None:
        answer = self._waiting.get(result.id)
        if answer and not answer.done():
            answer.set_result(printable(result.error))
