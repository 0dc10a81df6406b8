description: The models that the publications name as their best, and this project's own.
groups:
  - tracks: [lung-thesis, lung, ecg-paper, ecg]
    entries: [prior, area]

  - tracks: [lung, ecg]
    entries: [radiomics, beatnet, beat-trees, wang]
    include:
      - {entry: beatnet, seed: 1}
      - {entry: beatnet, seed: 2}

  - tracks: ecg-paper
    entries: beatnet

  # The thesis' Table 10.
  - tracks: lung-thesis
    entries: rnc1
    axes: {strategy: first, slices: 5}
    published: true
    seeds: [0, 1, 2]
    include:
      - {entry: rnc2, strategy: alternating, slices: 5, seed: 0}
      - {entry: rnc2, strategy: centred, slices: 6, seed: 0}

  # The thesis' best topology, on the ranked folds.
  - tracks: lung
    entries: rnc1
    published: true

  # The two winners of Table I.
  - tracks: ecg-paper
    entries: [ribeiro, rajpurkar]
    published: true
