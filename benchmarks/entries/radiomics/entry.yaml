name: radiomics
tasks: [lung]
credit: This project
description: An additive model, a support vector machine and trees, on 34 features of size, shape, grey level and voxel size.
