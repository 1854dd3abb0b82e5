"""Runs coroutines beside the event loop that Playwright leaves running in the tests' thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor


def awaited(coroutine):
    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, coroutine).result()
