"""Trains PyTorch modules: with the harness' loop, or with an entry's own."""

from harness.training.torch.trainer import TorchTrainer

TRAINERS = [TorchTrainer]
