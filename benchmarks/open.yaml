description: Every entry on the two ranked tracks, with up to ten trials a search.
tracks: [lung, ecg]
groups:
  - entries: [prior, area]

  - entries: all
    exclude: [{entry: prior}, {entry: area}]
    search: {method: bayesian, trials: 10}
