"""The app's process: evaluates each line of input in `shop`, and answers with a line of JSON.

It ends with its input, so it cannot outlive the test.
"""

import asyncio
import inspect
import json
import sys

import shop

import warmer


async def awaited(awaitable):
    return await awaitable


def answer(line, runner):
    try:
        result = eval(line, vars(shop))
        if inspect.isawaitable(result):
            result = runner.run(awaited(result))
    except warmer.Unavailable as error:
        return {"unavailable": error.reason}
    if isinstance(result, warmer.Result):
        # A repr shows the value's types, which JSON would lose.
        value = result.value if isinstance(result.value, str) else repr(result.value)
        return {"value": value, "source": result.source, "found": result.found, "stale": result.stale}
    return result


if __name__ == "__main__":
    with asyncio.Runner() as runner, shop.reader:
        for line in sys.stdin:
            print(json.dumps(answer(line, runner)), flush=True)
