"""torchft's tests of its process group for Gloo, on byway's. It prints how many passed."""

import re
import unittest

from byway.torch.torchft import ProcessGroupByway
from torchft import process_group_test as suite

suite.ProcessGroupGloo = ProcessGroupByway


class Ranks(suite.NormalGlooMultiPgTest):
    def assertRaisesRegex(self, kind, pattern):
        """The suite lists each backend's words for a rank that has gone."""
        return super().assertRaisesRegex(kind, f"{pattern}|byway: .*rank 2")


load = unittest.defaultTestLoader.loadTestsFromTestCase
alone = [it for it in load(suite.ProcessGroupTest) if re.search("test_(gloo|func)", it.id())]
result = unittest.TextTestRunner().run(unittest.TestSuite([*alone, load(Ranks)]))
print(result.testsRun - len(result.skipped))
raise SystemExit(not result.wasSuccessful())
