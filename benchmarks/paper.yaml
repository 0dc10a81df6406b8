description: Both publications whole, 990 trials.
groups:
  # The thesis' own topologies: 18 × 10 folds.
  - name: published
    tracks: lung-thesis
    entries: [rnc1, rnc2]
    axes: &volumes
      strategy: [first, alternating, centred]
      slices: [5, 6, 7]
    published: true

  # Topologies found afresh: 18 × (30 trials + 10 folds).
  - name: searched
    tracks: lung-thesis
    entries: [rnc1, rnc2]
    axes: *volumes
    search:
      method: bayesian  # tpe is the thesis' own method
      trials: 30

  # Table I: 2 × 45 cells.
  - tracks: ecg-paper
    entries: [ribeiro, rajpurkar]
    search: grid
