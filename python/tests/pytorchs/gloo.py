"""PyTorch's test_c10d_gloo.py, with byway in Gloo's place.

PyTorch's packages lack that file. TESTBED_PYTORCH_SOURCE names a folder that has PyTorch's source.
"""

from __future__ import annotations

import runner

# A pattern for names, and why byway cannot pass those tests.
EXCLUDED = {
    r"\.test_\w+_checks$": "they look for Gloo's words in the errors for bad arguments",
    "test_all_to_all_single": "byway takes a tensor that is not contiguous, which Gloo refuses",
    "test_allgather_(basics|inference_mode|noncontiguous_input)": (
        "with several inputs on a rank they want a future of lists, and byway's is one list"
    ),
}

if __name__ == "__main__":
    runner.run_in_gloos_place("test_c10d_gloo", EXCLUDED)
