"""Runs the code that a test sends, one JSON line at a time, and prints each outcome."""

import ast
import asyncio
import inspect
import json
import os
import sys
import textwrap
import traceback

import numpy as np


def pattern(seed, length):
    """The same bytes as peer/pattern.ts."""
    first = np.uint32((seed * 0x85EBCA6B + 1) % 2**32)
    words = (np.arange(length // 4 + 1, dtype=np.uint32) + first) * np.uint32(0x9E3779B1)
    return (words ^ (words >> np.uint32(15))).view(np.uint8)[:length]


def check(data, seed, length):
    assert bytes(data) == pattern(seed, length).tobytes(), f"wrong bytes for {seed}, {length}"


scope = {"asyncio": asyncio, "np": np, "pattern": pattern, "check": check}


async def run(tree, mode):
    result = eval(compile(tree, "<test>", mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
    return await result if inspect.iscoroutine(result) else result


async def evaluate(code):
    tree = ast.parse(textwrap.dedent(code))
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    await run(tree, "exec")
    return last and await run(ast.Expression(last.value), "eval")


async def main():
    while line := await asyncio.to_thread(sys.stdin.readline):
        number, code = json.loads(line)
        try:
            answer = {"value": await evaluate(code)}
        except BaseException:
            answer = {"error": traceback.format_exc()}
        os.write(1, f"answer {number} {json.dumps(answer, default=repr)}\n".encode())
    os._exit(0)


asyncio.run(main())
