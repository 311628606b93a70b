import accelerate
import common
import torch

plugin = accelerate.FullyShardedDataParallelPlugin(
    fsdp_version=2,
    auto_wrap_policy="transformer_based_wrap",
    transformer_cls_names_to_wrap=["Linear"],
    reshard_after_forward=True,
)
accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
assert accelerator.num_processes == 2 and accelerator.is_fsdp2
model = common.model()
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(common.rows(), common.BATCH)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
assert all(2 * it.to_local().numel() == it.numel() for it in model.parameters())
for batch in loader:
    accelerator.backward(loss := model(batch).square().mean())
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    common.stepped(accelerator.process_index)
losses = accelerator.gather(loss.detach())
whole = [it.full_tensor() for it in model.parameters()]
common.finish(accelerator.process_index, [losses, *whole])
accelerator.end_training()
