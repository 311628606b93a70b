import common
import torch
import transformers

transformers.set_seed(0)
sizes = {"vocab_size": 512, "n_positions": 16, "n_embd": 128, "n_layer": 3, "n_head": 4}
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
texts = torch.randint(512, (2 * common.BATCH * common.STEPS, 16))


class Steps(transformers.TrainerCallback):
    def on_step_end(self, arguments, *_, **__):
        common.stepped(arguments.process_index)


arguments = transformers.TrainingArguments(
    "output",
    use_cpu=not common.ON_GPU,
    ddp_backend="nccl" if common.ON_GPU else "gloo",
    max_steps=common.STEPS,
    per_device_train_batch_size=common.BATCH,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
data = [{"input_ids": text, "labels": text} for text in texts]
transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Steps()]).train()
assert arguments.world_size == 2
common.finish(arguments.process_index, model.parameters())
