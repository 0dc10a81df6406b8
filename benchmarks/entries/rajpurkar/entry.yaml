name: rajpurkar
tasks: [ecg]
credit: Rajpurkar et al. 2017, as adapted by Leandro et al.
description: A 1D residual network of 16 blocks.
