name: ribeiro
tasks: [ecg]
credit: Ribeiro et al. 2020, as adapted by Leandro et al.
description: A 1D residual network of 4 blocks over two streams.
