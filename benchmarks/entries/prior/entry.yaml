name: prior
tasks: [lung, ecg]
credit: Baseline
description: Predicts each class's share of the training data, whatever the input.
