"""The downward half of one agent's stream."""

import asyncio
import itertools
from collections.abc import Callable

import grpc

from nodemend.text import printable
from nodemend.v1 import agent_pb2 as pb
from nodemend_aggregator.refusal import ANYONE, Caller, Refusal

BACKLOG = 64  # messages; an agent that leaves more unread loses its stream
ANSWER_SECONDS = 5.0


class NoAnswer(Refusal):
    """The command may have been carried out."""


class Link:
    def __init__(self, hello: pb.Hello, hang_up: Callable[[], None], caller: Caller = ANYONE) -> None:
        self.hello = hello
        self.caller = caller
        self.heard = 0  # messages
        self.knocks: dict[str, int] = {}  # for each agent that was refused for this one, `heard` at its first try
        self.hang_up = hang_up
        self.outgoing: asyncio.Queue[pb.ConnectResponse | None] = asyncio.Queue()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[str | None]] = {}

    def send(self, message: pb.ConnectResponse) -> None:
        if self.outgoing.qsize() >= BACKLOG:
            self.hang_up()
        else:
            self.outgoing.put_nowait(message)

    async def ask(self, command: pb.Command, patience: float = ANSWER_SECONDS) -> None:
        """Sends a command and waits until the agent has accepted it."""
        number = next(self._ids)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        message = pb.ConnectResponse(command=command)
        message.command.id = number
        self.send(message)
        try:
            async with asyncio.timeout(patience):
                error = await answer
        except TimeoutError:
            raise self._no_answer(f"did not answer within {patience:g} s") from None
        finally:
            del self._waiting[number]
        if error is None:
            raise self._no_answer("hung up before it answered")
        if error:
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, f"{self.hello.node}: {error}")

    def answered(self, result: pb.CommandResult) -> None:
        answer = self._waiting.get(result.id)
        if answer and not answer.done():
            answer.set_result(printable(result.error))

    def close(self) -> None:
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)

    def _no_answer(self, what: str) -> NoAnswer:
        return NoAnswer(grpc.StatusCode.FAILED_PRECONDITION, f"{self.hello.node}: its agent {what}")
