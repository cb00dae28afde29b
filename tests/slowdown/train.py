"""A small training script that knows nothing of the tool. PAUSE adds seconds to each step."""

import os
import statistics
import time

import torch
from torch import nn

BATCH, STEPS = 32, 30
model = nn.Sequential(
    nn.Conv2d(3, 256, 3, stride=2, padding=1),
    nn.BatchNorm2d(256),
    nn.ReLU(),
    nn.Conv2d(256, 256, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(256, 10, 1),
).cuda()
images = torch.randn(BATCH, 3, 128, 128, device="cuda")
times = []
for _ in range(STEPS):
    start = time.perf_counter()
    time.sleep(float(os.environ.get("PAUSE", "0")))
    model.zero_grad()
    model(images).square().mean().backward()
    with torch.no_grad():
        for each in model.parameters():
            each -= 0.01 * each.grad
    torch.cuda.synchronize()
    times.append(time.perf_counter() - start)
print(f"{BATCH / statistics.median(times):.0f} images/s")
