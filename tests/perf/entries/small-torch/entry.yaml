name: small-torch
tasks: [ecg]
description: A small network on the first 2.5 s, with a wide search space, for comparing search methods.
