name: beat-trees
tasks: [ecg]
credit: This project
description: Extremely randomised trees on a record's median beat.
