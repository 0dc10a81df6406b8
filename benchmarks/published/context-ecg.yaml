title: The PTB-XL benchmark of Strodthoff et al. (helme/ecg_ptbxl_benchmarking)
protocol: >-
  It has the label rule, folds and metric of the track `ecg`, but uses PTB-XL 1.0.1, with 21,837 records where 1.0.3 has
  21,799. It cannot be compared with `ecg-paper`, which has other labels and scores MLCM F1 on fold 9.
columns: [Model, Macro AUROC on fold 10]
rows:
  - [resnet1d_wang, "0.930"]
  - [xresnet1d101, "0.928"]
  - [lstm, "0.927"]
  - [fcn_wang, "0.925"]
  - [inception1d, "0.921"]
  - [wavelet + NN, "0.874"]
