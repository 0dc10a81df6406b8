from keras_tuner import HyperParameters
from torch import Tensor, nn

from harness import Recipe, TaskInfo


class Network(nn.Module):
    def __init__(self, leads: int, filters: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for channels in (leads, filters, filters, filters):
            convolution = nn.Conv1d(channels, filters, 7, stride=2, padding=3, bias=False)
            self.features.extend([convolution, nn.BatchNorm1d(filters), nn.ReLU()])
        self.head = nn.Linear(filters, classes)

    def forward(self, records: Tensor) -> Tensor:
        """From records × 1000 time steps × 12 leads, in millivolts, to one logit a class."""
        return self.head(self.features(records.movedim(-1, 1)).mean(dim=-1))


def build(hp: HyperParameters, task: TaskInfo) -> nn.Module:
    return Network(task.input_shape[-1], hp.Choice("filters", [32, 64]), len(task.classes))


def recipe(hp: HyperParameters, task: TaskInfo) -> Recipe:
    learning_rate = hp.Choice("learning_rate", [0.003, 0.001])
    return Recipe(epochs=8, batch_size=64, learning_rate=learning_rate, patience=3, restore_best=True)
