"""The `torch.distributed` backend. Importing this registers it, which an installed byway has
done already from PyTorch 2.5 on.

torch.distributed.init_process_group("byway")
"""

import _byway_torch

from ._agent import replace_tensorpipe
from ._groups import world

__all__ = ["replace_tensorpipe", "world"]

_byway_torch.register()
