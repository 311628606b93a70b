"""`python -m byway` is the `byway` program."""

from ._program import main

main()
