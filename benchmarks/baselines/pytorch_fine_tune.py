"""Fine-tunes a whole text encoder for three epochs. Each batch is padded to its longest text."""

import json

import torch
from inputs import allow_torchvision, load_examples

allow_torchvision()
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup  # noqa: E402

dataset = load_examples()
torch.manual_seed(dataset["seed"])
encoder, train = dataset["encoder"], dataset["train"]
tokenizer, backbone = AutoTokenizer.from_pretrained(encoder["source"]), AutoModel.from_pretrained(encoder["source"])
head = torch.nn.Linear(encoder["width"], 1 + max(label for _, label in train))
model = torch.nn.ModuleList([backbone, head])


def compute_logits(examples):
    texts = [encoder["prefix"] + text for text, _ in examples]
    batch = tokenizer(texts, padding=True, truncation=True, max_length=encoder["size"], return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    return head((backbone(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))


batches = [rows.tolist() for _ in range(3) for rows in torch.randperm(len(train)).split(32)]
optimizer = torch.optim.AdamW(
    [{"params": backbone.parameters()}, {"params": head.parameters(), "lr": 1e-3}], 1e-4, fused=True
)
schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
model.train()
for rows in batches:
    examples = [train[row] for row in rows]
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(
        compute_logits(examples), torch.tensor([label for _, label in examples])
    ).backward()
    optimizer.step()
    schedule.step()
model.eval()
with torch.inference_mode():
    batch_probabilities = [
        compute_logits(dataset["test"][start : start + 32]).softmax(1) for start in range(0, len(dataset["test"]), 32)
    ]
print(json.dumps({"probabilities": torch.cat(batch_probabilities).tolist()}))
