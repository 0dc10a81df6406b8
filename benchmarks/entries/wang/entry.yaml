name: wang
tasks: [ecg]
credit: This project, after resnet1d_wang of Strodthoff et al.
description: A residual network of 3 blocks on crops of 2.5 s, with a strided stem and 20 epochs.
