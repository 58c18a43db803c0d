# The NIXL side of nixl-read.js: offers an array, and says who has read it.
import sys
import time

import nixl
import numpy as np

config = nixl.nixl_agent_config(enable_listen_thread=True, listen_port=int(sys.argv[1]))
agent = nixl.nixl_agent("target", config)
squares = np.arange(5, dtype=np.float32) ** 2
agent.register_memory([(squares.ctypes.data, squares.nbytes, 0, "")], "DRAM")
print("Ready", flush=True)

while True:
    for name in agent.get_new_notifs():
        print("Read by", name, flush=True)
    time.sleep(0.1)
