"""PyTorch's test_c10d_fault_tolerance.py, with byway in Gloo's place.

PyTorch's packages lack that file. TESTBED_PYTORCH_SOURCE names a folder that has PyTorch's source.
"""

from __future__ import annotations

import runner

if __name__ == "__main__":
    runner.run_in_gloos_place("test_c10d_fault_tolerance", {})
