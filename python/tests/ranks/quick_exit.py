"""Rank 0 sends once the file in the argument exists, and ends by `os._exit`."""

import os
import sys
import time
from pathlib import Path

import byway

world = byway.init()
if world.rank == 1:
    world.send_object("first words", 0)
    print(world.recv_object(0))
else:
    world.recv_object(1)
    print("met", flush=True)
    while not Path(sys.argv[1]).exists():
        time.sleep(0.01)
    world.send_object("last words", 1)
    print("sent", flush=True)
    os._exit(0)
