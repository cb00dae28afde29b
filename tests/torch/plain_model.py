"""A PyTorch program that knows nothing of cudnn-matrix, and seeds nothing: plain_model.py STEPS"""

import sys

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(4, 64)
        self.conv = nn.Conv2d(64, 64, 3, padding=1)
        # On a GPU its gradient is summed with atomics, in an order that varies.
        self.grow = nn.Upsample(scale_factor=3, mode="bilinear")
        self.pool = nn.AdaptiveAvgPool2d((10, 1))
        self.lstm = nn.LSTM(64, 128, batch_first=True)
        self.head = nn.Linear(128, 64)

    def forward(self, x):
        x = self.pool(self.grow(self.conv(self.norm(x)).tanh()))
        return self.head(self.lstm(x.squeeze(3).transpose(1, 2))[0])


device, size = ("cuda", 32) if torch.cuda.is_available() else ("cpu", 4)
net = Net().to(device)
x, y = torch.randn(size, 64, size, size).to(device), torch.randn(size, 10, 64).to(device)
for _ in range(int(sys.argv[1])):
    net.zero_grad()
    nn.functional.mse_loss(net(x), y).backward()
    for weight in net.parameters():
        weight.data -= 0.5 * weight.grad
print(net(x).sum().item())
