"""Builds byway's C++ shims for this PyTorch ahead of time, and prints where they are."""

import argparse
import sys

from ._build import SHIMS, BuildError, built

parser = argparse.ArgumentParser(prog="python -m byway.torch", description=__doc__)
parser.add_argument("only", nargs="?", choices=SHIMS, help="the backend's, or the RPC agent's")
only = parser.parse_args().only
try:
    for shim in [only] if only else SHIMS:
        print(built(shim))
except BuildError as error:
    sys.exit(str(error))
