description: Every entry on the two ranked tracks, with up to ten trials a search.
tracks: [lung, ecg]
groups:
  # These have nothing to tune.
  - entries: [prior, area, radiomics, beatnet, beat-trees, wang]

  - entries: all
    exclude: [{entry: prior}, {entry: area}, {entry: radiomics}, {entry: beatnet}, {entry: beat-trees}, {entry: wang}]
    search: {method: bayesian, trials: 10}
