description: The pretrained division, beside the baseline. It needs PyTorch, and downloads 47 MB of weights.
tracks: lung
entries: [resnet18, area]
