import common
import notes
import ray.train.torch
import torch


def train():
    rank = ray.train.get_context().get_world_rank()
    model = ray.train.torch.prepare_model(common.model())
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in common.batches(rank):
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        common.stepped(rank)
    common.finish(rank, model.parameters())


ray.init()
scaling = ray.train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
storage = ray.train.RunConfig(storage_path=str(notes.NOTES / "runs"))
ray.train.torch.TorchTrainer(train, scaling_config=scaling, run_config=storage).fit()
