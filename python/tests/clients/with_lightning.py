import common
import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = common.model()

    def prepare_data(self):
        """With this, Lightning opens a Gloo group of its own and calls `monitored_barrier`."""

    def training_step(self, batch, _):
        common.stepped(self.global_rank)
        return self.model(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(
    accelerator="cuda" if common.ON_GPU else "cpu",
    strategy="ddp",
    devices=1,
    num_nodes=2,
    max_epochs=1,
    # Or it would start MPI, where there is an mpi4py, to ask whether that launched it.
    plugins=[LightningEnvironment()],
    **quiet,
)
trainer.fit(module := Module(), torch.utils.data.DataLoader(common.rows(), common.BATCH))
common.finish(trainer.global_rank, module.parameters())
