"""Python's ways to start processes and threads.

usage: pools.py fork|spawn|forkserver|futures|asyncio|many COUNT
"""

import asyncio
import concurrent.futures
import multiprocessing
import os
import sys
from pathlib import Path


def work(count):
    return sum(number * number for number in range(count * 100_000))


async def echo(word):
    child = await asyncio.create_subprocess_exec("echo", word, stdout=asyncio.subprocess.PIPE)
    return (await child.communicate())[0]


async def echo_all():
    return await asyncio.gather(*map(echo, "abcdefgh"))


def many_at_once(count):
    """Each child reads a file, and so has a spool. The parent forks on once gpuscope has found those."""
    wait, release = os.pipe()
    for _ in range(count):
        if not os.fork():
            os.close(release)
            Path(__file__).read_bytes()
            os.read(wait, 1)
            os._exit(0)
        work(1)
    os.close(release)
    return [os.wait()[1] for _ in range(count)]


if __name__ == "__main__":
    match sys.argv[1]:
        case "futures":
            with (
                concurrent.futures.ProcessPoolExecutor(2) as processes,
                concurrent.futures.ThreadPoolExecutor(4) as threads,
            ):
                print(list(threads.map(lambda count: processes.submit(work, count).result(), range(6))))
        case "asyncio":
            print(asyncio.run(echo_all()))
        case "many":
            print(many_at_once(int(sys.argv[2])))
        case method:
            with multiprocessing.get_context(method).Pool(3) as pool:
                print(pool.map(work, range(6)))
