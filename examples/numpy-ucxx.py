# The Python side of numpy-ucxx.js: answers a matrix with the sums of its columns.
import asyncio
import sys

import numpy as np
import ucxx


async def serve(endpoint):
    shape = np.empty(2, np.uint32)
    await endpoint.recv(shape)
    matrix = np.empty(shape, np.float64)
    await endpoint.recv(matrix)
    await endpoint.send(matrix.sum(axis=0))
    # UCXX closes by force when this returns, which could lose the answer. So the client closes.
    while not endpoint.closed:
        await asyncio.sleep(0.1)


async def main():
    listener = ucxx.create_listener(serve, int(sys.argv[1]))
    print("Listening on port", listener.port, flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
