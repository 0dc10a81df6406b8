description: Every track on made-up files, to show that the harness works.
synthetic: true
groups:
  - tracks: [lung-thesis, lung, ecg-paper, ecg]
    entries: [prior, area]

  - tracks: lung-thesis
    entries: rnc1
    search: {method: bayesian, trials: 4}
    hyperparameters: {conv1: 8}
    limits: {epochs: 4, folds: 3}

  - tracks: ecg
    entries: ribeiro
    search: grid
    hyperparameters: {batch_size: 16, optimizer: [sgd, adam], learning_rate: 0.001}
    limits: {epochs: 2}
