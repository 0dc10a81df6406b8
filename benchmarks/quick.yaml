description: Shortened training of one network a task on the real data, beside the baselines.
groups:
  - tracks: [lung-thesis, lung, ecg-paper, ecg]
    entries: [prior, area]

  - tracks: lung
    entries: rnc1
    search: grid
    hyperparameters: {conv1: 32, dense1: 64, dropout1: 0.25, dense2: [16, 32], dropout2: 0.2}
    limits: {epochs: 2, folds: 3}

  - tracks: ecg
    entries: ribeiro
    hyperparameters: {batch_size: 16, optimizer: adam, learning_rate: 0.001}
    limits: {epochs: 1, samples: 10000}
