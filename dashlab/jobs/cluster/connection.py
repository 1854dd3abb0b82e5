"""The connection to a Dask scheduler: which workers it has, and calls to one of them. Only this module imports Dask."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, wait
from typing import Any

from dashlab.records.errors import InputError

_CONNECT_SECONDS = 5
_REFRESH_SECONDS = 0.5


class WorkerLostError(Exception):
    pass


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        self.workers: dict[str, bool] = {}  # by address: whether it declares a GPU
        self.connected = True
        self._closed = threading.Event()
        self._client = self._connect()
        self._refresh()
        threading.Thread(target=self._keep_refreshing, daemon=True).start()

    def start_call(self, worker: str, function: Callable[..., Any], *arguments: object) -> "Future[Any]":
        async def call(client: Any) -> Any:
            return (await client.run(function, *arguments, workers=[worker]))[worker]

        return self._begin(call)

    def call(self, worker: str, function: Callable[..., Any], *arguments: object, meanwhile: Callable[[], None]) -> Any:
        """Dask would try a dead worker for half a minute, though its scheduler knows of the death at once."""
        future = self.start_call(worker, function, *arguments)
        try:
            while not wait([future], timeout=0.1).done:
                meanwhile()
                if worker not in self.workers:
                    raise WorkerLostError
            return future.result()
        except (OSError, CancelledError) as error:
            raise WorkerLostError from error
        except ImportError as error:
            raise InputError(
                f"The cluster's worker {worker} cannot load dashlab ({error}). Install it there."
            ) from None
        finally:
            future.cancel()

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _connect(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("A cluster needs Dask. Install it with: pip install 'dashlab[cluster]'") from None
        try:
            return Client(self.address, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = "nothing answers there as one" if isinstance(error, OSError) else str(error)
            raise InputError(
                f"Cannot reach a Dask scheduler at {self.address}: {cause}. Give the address that `dask scheduler` "
                "prints, such as tcp://127.0.0.1:8786."
            ) from None

    def _begin(self, action: Callable[[Any], Coroutine[Any, Any, Any]]) -> "Future[Any]":
        client = self._client
        if client.status != "running":
            failed: Future[Any] = Future()
            failed.set_exception(ConnectionError())
            return failed
        return asyncio.run_coroutine_threadsafe(action(client), client.loop.asyncio_loop)

    def _refresh(self) -> None:
        async def identity(client: Any) -> Any:
            return await client.scheduler.identity(n_workers=-1)

        try:
            found = self._begin(identity).result(4 * _CONNECT_SECONDS)["workers"]
        except (OSError, CancelledError, RuntimeError):
            self.workers, self.connected = {}, False
        else:
            self.workers = {address: info["resources"].get("GPU", 0) > 0 for address, info in found.items()}
            self.connected = True

    def _keep_refreshing(self) -> None:
        """Also connects again, so that the dashboard outlives a restart of the scheduler."""
        while not self._closed.wait(_REFRESH_SECONDS):
            if self._client.status == "closed":
                with contextlib.suppress(InputError):
                    self._client = self._connect()
            self._refresh()
