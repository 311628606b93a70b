"""Rank 0 sends once the file in the argument exists, and ends by `os._exit`."""

import os
import sys
import time

import byway

world = byway.init()
if world.rank == 1:
    world.send_object("first words", 0)
    print(world.recv_object(0))
else:
    world.recv_object(1)
    print("met", flush=True)
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    world.send_object("last words", 1)
    print("sent", flush=True)
    os._exit(0)
