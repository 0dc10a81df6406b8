name: resnet18
tasks: [lung]
credit: This project, with the weights of Wightman, Touvron and Jégou (timm, Apache 2.0)
description: The first three stages of a ResNet-18, fine-tuned on the widest slice and its two neighbours as three colours.
weights:
  imagenet:
    huggingface: timm/resnet18.a1_in1k
    file: model.safetensors
    sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
    trained_on: [ImageNet-1k]
