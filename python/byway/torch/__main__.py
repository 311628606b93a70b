"""`python -m byway.torch` builds the backend's shim ahead of time, and prints where it is."""

import argparse
import sys

from ._build import BuildError, built

argparse.ArgumentParser(prog="python -m byway.torch", description=__doc__).parse_args()
try:
    print(built())
except BuildError as error:
    sys.exit(str(error))
