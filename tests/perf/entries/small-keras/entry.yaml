name: small-keras
tasks: [ecg]
description: A small network with a wide search space, for comparing search methods.
