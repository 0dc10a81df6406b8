name: logistic
tasks: [cytology]
description: Logistic regression on the 30 standardised measurements.
