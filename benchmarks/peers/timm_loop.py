"""Files to features with timm and a DataLoader. Prints the seconds, without start-up.

python timm_loop.py IMAGES WEIGHTS SIZE CORES
"""

import sys
import time

import timm
import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    folder, weights, size, cores = *sys.argv[1:3], *map(int, sys.argv[3:])
    torch.set_num_threads(cores)
    model = timm.create_model("vit_small_patch14_dinov2", img_size=size, num_classes=0).eval()
    model.load_state_dict(load_file(weights))
    steps = [
        transforms.Resize((size, size)),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    began = time.monotonic()
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    with torch.inference_mode():
        torch.cat([model(batch) for batch, _ in DataLoader(images, 32, num_workers=cores)])
    print(time.monotonic() - began)
