name: rnc2
tasks: [lung]
credit: The thesis on volume strategies for 3D CNNs
description: Two padded 3D convolutions, each pooled, and two dense layers.
