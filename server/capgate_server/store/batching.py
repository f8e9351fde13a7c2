"""Lets concurrent calls share one trip to the database."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from time import monotonic
from typing import Generic, TypeVar

from capgate_server.store.database import DatabaseError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs one batch at a time, and gathers the next meanwhile, so a lone item never waits.

    An item joins only a batch that has not started. It therefore sees every change that was
    committed before it arrived, just as a query of its own would.
    """

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._run = run
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def ask(self, items: Sequence[Item], deadline: float) -> list[Result]:
        """The items are run even if this wait is cancelled or passes its deadline."""
        futures = [self._enqueue(item) for item in items]
        try:
            async with asyncio.timeout(deadline - monotonic()):
                return [await future for future in futures]
        except TimeoutError:
            raise DatabaseError("TimeoutError") from None
        finally:
            for future in futures:
                future.cancel()  # Nobody is left to hear of its failure.

    def post(self, item: Item) -> None:
        """Run the item with nobody waiting for it."""
        self._enqueue(item).cancel()

    async def finish(self) -> None:
        if self._worker:
            await self._worker

    def _enqueue(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._worker = self._worker or asyncio.create_task(self._work())
        return future

    async def _work(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                await self._settle(batch)
        finally:
            self._worker = None

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:
            if isinstance(error, DatabaseError) and error.caused_by_data and len(batch) > 1:
                # One bad item must not fail its neighbours: halve until it stands alone.
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(copy(error))
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
