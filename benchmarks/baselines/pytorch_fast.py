"""The architecture and settings of tuomaso/train_mnist_fast: one epoch, channels last, no logging."""

import time

import torch
from inputs import load_mnist, print_training_result
from torch import nn


def to_tensors(images, labels):
    pixels = (torch.from_numpy(images).reshape(-1, 1, 28, 28) - 0.1307) / 0.3081
    return pixels.contiguous(memory_format=torch.channels_last), torch.from_numpy(labels)


train, _, test = load_mnist()
(x, y), (x_test, y_test) = to_tensors(*train), to_tensors(*test)
torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # keeps its lazy imports out of the timing
started = time.perf_counter()
model = nn.Sequential(
    *(nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU()),
    *(nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
).to(memory_format=torch.channels_last)
batches = torch.randperm(len(x)).split(256)
optimizer = torch.optim.Adam(model.parameters(), 0.01, betas=(0.7, 0.9))
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches), cycle_momentum=False)
for rows in batches:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
    schedule.step()
seconds = time.perf_counter() - started
with torch.no_grad():
    print_training_result(seconds, (model(x_test).argmax(1) == y_test).float().mean())
