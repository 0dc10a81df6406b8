title: Later records on the PTB-XL label sets
protocol: >-
  Macro AUROC on fold 10, from AI4HealthUOL/ecg-fm-benchmarking at 6367295. That work keeps the records that have no label in
  a set, where our tracks drop them. This changes `ecg-form` so much that its figures are left out. A figure with † is probably
  read from a model of all 71 statements. The first column is the best of [the earlier benchmark](claims.md#the-ptb-xl-benchmark).
columns: [Track, The benchmark's best, "S4, from scratch", Best pretrained model]
rows:
  - [ecg-all, "0.925", "0.941", "0.949"]
  - [ecg-diagnostic, "0.937", "0.943†", "0.951†"]
  - [ecg-subdiagnostic, "0.930", "0.938", "0.945"]
  - [ecg, "0.930", "0.932", "0.935"]
  - [ecg-form, "0.899", "", ""]
  - [ecg-rhythm, "0.957", "0.956†", "0.969†"]
