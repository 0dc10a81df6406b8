name: The PTB-XL benchmark
source: >-
  Strodthoff, Wagner, Schaeffter and Samek (2021), IEEE Journal of Biomedical and Health Informatics 25(5), with the figures
  of helme/ecg_ptbxl_benchmarking at cdbf4e6. Each is a macro AUROC on fold 10, and its tolerance is the half-width of the
  90% interval that was published with it.
entries:
  resnet1d_wang: wang
assumptions:
  - The benchmark used PTB-XL 1.0.1, which has 21,837 records. Version 1.0.3, used here, has 21,799, and some of its
    labels differ. So the test records are nearly the same, but not the same.
  - Our `wang` is cheaper than resnet1d_wang. It trains for 20 epochs instead of 50, has a strided first layer and unscaled inputs,
    keeps the epoch with the best validation loss, and takes the mean over crops instead of the maximum.
  - The learning-rate schedule of `wang` is set for 134 steps an epoch. `ecg-form` has 57, so training there ends while the rate is still high.
