"""A bare ONNX Runtime loop on an export: python onnx_loop.py MODEL IMAGES CORES"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
for file in sorted(path for path in Path(sys.argv[2]).rglob("*") if path.is_file()):
    pixels = np.asarray(Image.open(file).convert("RGB"))
    print(file, session.run(["probabilities"], {"images": pixels[None]})[0].argmax())
