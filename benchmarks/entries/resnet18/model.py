from collections import OrderedDict
from functools import partial

import numpy as np
from keras_tuner import HyperParameters
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor, nn, optim

from harness import Array, Nodule, Recipe, TaskInfo

# 30 mm, the cohort's largest diameter.
SIDE, PIXEL_MM = 48, 0.625
IMAGENET_MEAN, IMAGENET_DEVIATION = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
LEARNING_RATE = 3e-3


def prepare(samples: list[Nodule], hp: HyperParameters, task: TaskInfo) -> Array:
    images = np.array([picture(nodule) for nodule in samples]) / 255
    return ((images - IMAGENET_MEAN) / IMAGENET_DEVIATION).astype(np.float32)


def picture(nodule: Nodule) -> list[Array]:
    """The widest slice between its neighbours, which are black beyond the nodule, at one scale for all scans."""
    padded = np.pad(nodule.slices, [(1, 1), (0, 0), (0, 0)]).astype(np.float32)
    places = padded.shape[1] // 2 + (np.indices((SIDE, SIDE)) - SIDE // 2) * PIXEL_MM / nodule.pixel_spacing
    return [ndimage.map_coordinates(plane, places, order=1) for plane in padded[nodule.widest_slice :][:3]]


def augment(x: Array, y: Array, rng: np.random.Generator, hp: HyperParameters, task: TaskInfo) -> tuple[Array, Array]:
    """Each nodule is mirrored along any of its three axes, and may be transposed."""
    images = [np.flip(image, tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())) for image in x]
    return np.array([image.swapaxes(1, 2) if rng.random() < 0.5 else image for image in images]), y


class Block(nn.Module):
    """Here and in `build`, the parts have the names that they have in the file of weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def build(hp: HyperParameters, task: TaskInfo) -> nn.Module:
    """It leaves out the fourth stage, which would see 2 × 2 pixels and double the time."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), relu=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1)
    )
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256)], 1):
        layers[f"layer{number}"] = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
    backbone, weights = nn.Sequential(layers), load_file(task.weights["imagenet"])
    backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})
    return nn.Sequential(backbone, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, len(task.classes)))


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    return Recipe(
        epochs=5,
        batch_size=32,
        optimizer=partial(optim.AdamW, weight_decay=0.05, fused=True),
        learning_rate=LEARNING_RATE,
        schedule=lambda optimizer, total_steps: optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps),
    )
