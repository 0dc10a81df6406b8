name: rnc1
tasks: [lung]
credit: The thesis on volume strategies for 3D CNNs
description: One 3D convolution, one pooling and two dense layers.
