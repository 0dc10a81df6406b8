"""The four published networks as a PyTorch user would write them, timed in eager mode.

Usage: pytorch_peer.py NETWORK BATCH STEPS. It prints the count of parameters and the seconds that a step takes.
"""

import json
import sys
import time
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


class Same(nn.Conv1d):
    """Pads as Keras' "same" does, which PyTorch offers only at stride 1."""

    def __init__(self, channels, filters, stride=1):
        super().__init__(channels, filters, 16, stride)

    def forward(self, x):
        missing = 15 - (x.shape[-1] - 1) % self.stride[0]
        return super().forward(functional.pad(x, (missing // 2, missing - missing // 2)))


def activation(channels, dropout=0.2):
    return nn.Sequential(nn.BatchNorm1d(channels), nn.ReLU(), nn.Dropout(dropout))


class Ribeiro(nn.Module):
    def __init__(self):
        super().__init__()
        widths = [(64, 128), (128, 192), (192, 256), (256, 320)]
        self.stem, self.head = nn.Sequential(Same(12, 64), activation(64, 0)), nn.Linear(4 * 320, 5)
        self.mains = nn.ModuleList(nn.Sequential(Same(a, b), activation(b), Same(b, b, 4)) for a, b in widths)
        self.skips = nn.ModuleList(nn.Sequential(nn.MaxPool1d(4, ceil_mode=True), nn.Conv1d(*w, 1)) for w in widths)
        self.ends = nn.ModuleList(activation(b) for _, b in widths)

    def forward(self, x):
        x = skip = self.stem(x)
        for main, shortcut, end in zip(self.mains, self.skips, self.ends, strict=True):
            skip = main(x) + shortcut(skip)
            x = end(skip)
        return self.head(x.flatten(1))


class Residual(nn.Module):
    def __init__(self, channels, filters, stride, opening):
        super().__init__()
        self.main = nn.Sequential(opening, Same(channels, filters), activation(filters), Same(filters, filters, stride))
        self.stride, self.widen = stride, Same(channels, filters, stride) if channels != filters else None

    def forward(self, x):
        return self.main(x) + (self.widen(x) if self.widen else x[..., :: self.stride])


def rajpurkar():
    widths = [64] * 4 + [128] * 4 + [192] * 4 + [256] * 4
    blocks = [Residual(a, b, 1 + i % 2, activation(a)) for i, (a, b) in enumerate(pairwise(widths))]
    opening = [Same(12, 64), activation(64, 0), Residual(64, 64, 2, nn.Identity())]
    return nn.Sequential(*opening, *blocks, activation(256, 0), nn.Flatten(), nn.Linear(1024, 32), nn.Linear(32, 5))


def rnc(features, *convolutions):
    blocks = [layer for convolution in convolutions for layer in (convolution, nn.ReLU(), nn.MaxPool3d(2))]
    head = [nn.Linear(features, 96), nn.ReLU(), nn.Dropout(0.2), nn.Linear(96, 24), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*blocks, nn.Flatten(), *head, nn.Linear(24, 1))


NETWORKS = {
    "rnc1": lambda: rnc(31 * 31 * 48, nn.Conv3d(1, 48, 3)),
    "rnc2": lambda: rnc(16 * 16 * 96, nn.Conv3d(1, 32, 3, padding=1), nn.Conv3d(32, 96, 3, padding=1)),
    "ribeiro": Ribeiro,
    "rajpurkar": rajpurkar,
}

if __name__ == "__main__":
    name, size, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    device, lung = "cuda" if torch.cuda.is_available() else "cpu", name.startswith("rnc")
    model = NETWORKS[name]().to(device)
    optimizer = (torch.optim.RMSprop if lung else torch.optim.SGD)(model.parameters(), 1e-4)
    inputs = torch.rand((size, 1, 5, 64, 64) if lung else (size, 12, 1000), device=device)
    labels = torch.rand(size, 1 if lung else 5, device=device).round()
    for _ in range(2):  # The first round warms up.
        started = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            loss = functional.binary_cross_entropy_with_logits(model(inputs), labels)
            loss.backward()
            optimizer.step()
        loss.item()  # It waits for the device.
        seconds = (time.perf_counter() - started) / steps
    # Keras counts the running statistics too.
    print(json.dumps([sum(array.numel() for array in model.state_dict().values() if array.ndim), seconds]))
