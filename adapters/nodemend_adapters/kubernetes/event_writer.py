"""Writes Events, and tries each again while the failure may pass."""

import asyncio
import logging
from collections.abc import Mapping
from datetime import datetime

from nodemend_adapters.kubernetes.api import Api, KubeError
from nodemend_adapters.kubernetes.events import Event
from nodemend_adapters.kubernetes.mirror import retry_delay

log = logging.getLogger(__name__)


class EventWriter:
    def __init__(self, api: Api, ready: asyncio.Event | None = None) -> None:
        """No attempt is made while `ready` is clear."""
        self._api, self._ready = api, ready
        self.problem = ""

    async def write(self, regarding: Mapping[str, str], event: Event, when: datetime) -> None:
        for attempt in range(1, 100):
            if self._ready:
                await self._ready.wait()
            try:
                await self._api.create_event(regarding, event, when)
                again, problem = False, ""
            except KubeError as error:  # 409 says that it is there already
                again, problem = error.is_transient, "" if error.status == 409 else f"cannot write Events: {error}"
            if problem and not self.problem:
                log.warning("%s", problem)
            self.problem = problem
            if not again:
                return
            await asyncio.sleep(retry_delay(attempt, longest=5))
