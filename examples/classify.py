"""Classify images with an int8 network that is calibrated on those same images.

python examples/classify.py photos/*.jpg
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from transformers import AutoImageProcessor, AutoModelForImageClassification

import pipeline

MOST_CALIBRATION_IMAGES = 32


class Probabilities(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixel_values=pixels).logits[0].softmax(0)


def read_image(path, processor):
    with Image.open(path) as image:
        return processor(ImageOps.exif_transpose(image).convert("RGB"), return_tensors="pt")["pixel_values"]


@torch.no_grad()
def quantize(network, images):
    """PyTorch's own static quantization: it watches the ranges that the images give, and fixes the scales."""
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(torch.export.export(network, (images[0],)).module(), quantizer)
    for image in images:
        observed(image)
    return convert_pt2e(observed)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-18", help="a name or a folder")
    parser.add_argument("--top", type=int, default=3, help="how many classes to show")
    options = parser.parse_args(arguments)

    processor = AutoImageProcessor.from_pretrained(options.model)
    network = AutoModelForImageClassification.from_pretrained(options.model, dtype=torch.float32).eval()
    calibration = [read_image(path, processor) for path in options.images[:MOST_CALIBRATION_IMAGES]]
    artifact = pipeline.compile(quantize(Probabilities(network), calibration), (calibration[0],))
    with pipeline.load(artifact) as model:
        for path in options.images:
            probabilities = model(read_image(path, processor).numpy())
            print(path)
            for best in np.argsort(-probabilities)[: options.top]:
                print(f"  {probabilities[best]:6.1%}  {network.config.id2label[int(best)]}")


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError) as error:
        sys.exit(f"error: {error}")
