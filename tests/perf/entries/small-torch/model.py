from torch import nn

from harness import Recipe


class Network(nn.Module):
    def __init__(self, leads, filters, dropout, classes):
        super().__init__()
        self.features = nn.Sequential()
        for channels, stride in ((leads, 4), (filters, 2), (filters, 2)):
            self.features.extend(
                [nn.Conv1d(channels, filters, 5, stride, bias=False), nn.BatchNorm1d(filters), nn.ReLU()]
            )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(filters, classes))

    def forward(self, records):
        return self.head(self.features(records.movedim(-1, 1)).mean(dim=-1))


def prepare(samples, hp, task):
    return samples[:, :250]


def build(hp, task):
    return Network(task.input_shape[-1], hp.Choice("filters", [16, 24]), hp.Float("dropout", 0, 0.5), len(task.classes))


def recipe(hp, task):
    learning_rate = hp.Float("learning_rate", 1e-4, 3e-2, sampling="log")
    return Recipe(epochs=18, batch_size=128, learning_rate=learning_rate, restore_best=True)
