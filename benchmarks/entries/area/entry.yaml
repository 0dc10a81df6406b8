name: area
tasks: [lung]
credit: Baseline
description: Logistic regression on one number, the area of the nodule's largest slice in pixels.
