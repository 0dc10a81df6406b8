from keras import Input, Model, layers

from harness import Recipe


def prepare(samples, hp, task):
    return samples[:, :250]


def build(hp, task):
    filters = hp.Choice("filters", [16, 24])
    record = features = Input((250, task.input_shape[-1]))
    for stride in (4, 2, 2):
        features = layers.Conv1D(filters, 5, stride, use_bias=False)(features)
        features = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(features))
    features = layers.Dropout(hp.Float("dropout", 0, 0.5))(layers.GlobalAveragePooling1D()(features))
    return Model(record, layers.Dense(len(task.classes), activation="sigmoid")(features))


def recipe(hp, task):
    learning_rate = hp.Float("learning_rate", 1e-4, 3e-2, sampling="log")
    return Recipe(epochs=18, batch_size=128, learning_rate=learning_rate, restore_best=True)
