"""Fine-tunes BERT on the tags of a CSV file for STEP_COUNT batches, and extrapolates the time of one epoch.

Each batch is padded only to its longest text.
"""

import csv
import json
import sys
import time
from pathlib import Path

import torch
from inputs import allow_torchvision

allow_torchvision()
from transformers import AutoModel, AutoTokenizer  # noqa: E402

SOURCE, BATCH_SIZE, MAX_TOKENS, WARMUP_STEP_COUNT = "google-bert/bert-base-uncased", 16, 50, 2

with Path(sys.argv[1]).open(encoding="utf-8", newline="") as file:
    examples = [(row["text"], row["labels"].split(";")) for row in csv.DictReader(file)]
step_count, tags = int(sys.argv[2]), sorted({tag for _, example_tags in examples for tag in example_tags})
torch.manual_seed(0)
tokenizer, backbone = AutoTokenizer.from_pretrained(SOURCE), AutoModel.from_pretrained(SOURCE).train()
head = torch.nn.Linear(backbone.config.hidden_size, len(tags))
optimizer = torch.optim.AdamW([*backbone.parameters(), *head.parameters()], 5e-5, fused=True)
batches, step_seconds = torch.randperm(len(examples)).split(BATCH_SIZE), []
for rows in batches[: WARMUP_STEP_COUNT + step_count]:
    started = time.perf_counter()
    texts, tag_lists = zip(*(examples[row] for row in rows.tolist()), strict=True)
    batch = tokenizer(list(texts), padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
    labels = torch.tensor([[float(tag in tag_list) for tag in tags] for tag_list in tag_lists])
    optimizer.zero_grad()
    torch.nn.functional.binary_cross_entropy_with_logits(head(backbone(**batch).pooler_output), labels).backward()
    optimizer.step()
    step_seconds.append(time.perf_counter() - started)
print(json.dumps({"epoch_seconds": sum(step_seconds[WARMUP_STEP_COUNT:]) / step_count * len(batches)}))
