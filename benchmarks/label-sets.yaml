description: The baseline and resnet1d_wang on the six label sets of the PTB-XL benchmark.
tracks: [ecg-all, ecg-diagnostic, ecg-subdiagnostic, ecg, ecg-form, ecg-rhythm]
entries: [prior, wang]
