"""Puts one node's agent together."""

import asyncio

from nodemend.config import AgentConfig
from nodemend.policy import Policy
from nodemend_agent import identity, stream
from nodemend_agent.checks.catalogue import all_checks
from nodemend_agent.memory import Memory
from nodemend_agent.runner import Runner


async def run(config: AgentConfig) -> None:
    """Until cancelled."""
    hello = identity.introduce(config)
    runner = Runner(all_checks(config, Policy(), follow=True), config.checks.disabled)
    memory = Memory(config.state_dir, hello.node, hello.boot_id, runner)
    await memory.restore()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(runner.run())
        tasks.create_task(memory.keep_saving())
        tasks.create_task(stream.stay_connected(config.aggregator, hello, runner))
