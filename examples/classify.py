"""Classify images with an int8 network that is calibrated on those same images.

python examples/classify.py photos/*.jpg
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from transformers import AutoConfig, AutoImageProcessor

import pipeline

MOST_CALIBRATION_IMAGES = 32


def read_image(path, processor):
    with Image.open(path) as image:
        return processor(ImageOps.exif_transpose(image).convert("RGB"), return_tensors="np")["pixel_values"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-18", help="a name or a folder")
    parser.add_argument("--top", type=int, default=3, help="how many classes to show")
    options = parser.parse_args(arguments)

    processor = AutoImageProcessor.from_pretrained(options.model)
    labels = AutoConfig.from_pretrained(options.model).id2label
    calibration = [read_image(path, processor) for path in options.images[:MOST_CALIBRATION_IMAGES]]
    artifact = pipeline.compile(
        options.model, dims={"batch_size": 1}, quantize="w8a8", calibration=calibration
    )
    with pipeline.load(artifact) as model:
        for path in options.images:
            (logits,) = model(read_image(path, processor))
            probabilities = np.exp(logits - np.logaddexp.reduce(logits))
            print(path)
            for best in np.argsort(-probabilities)[: options.top]:
                print(f"  {probabilities[best]:6.1%}  {labels[int(best)]}")


if __name__ == "__main__":
    try:
        main()
    except (pipeline.PipelineError, OSError) as error:
        sys.exit(f"error: {error}")
