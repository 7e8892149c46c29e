#!/usr/bin/env python3
"""Fit a picture as a function from a pixel's position to its colour, and draw the result.

    fit_image.py photo.jpg fitted.png [more flags for mlpc train]

Without --fourier the same net can only draw a blur: add `--fourier 0` to see it.
Needs NumPy and Pillow, and mlpc on the PATH or in the variable MLPC.
"""

import math
import os
import subprocess
import sys
import tempfile

import numpy as np
from PIL import Image


def main(source: str, result: str, flags: list[str]) -> None:
    if os.path.exists(result):
        sys.exit(f"{result} exists already")
    mlpc = os.environ.get("MLPC", "mlpc")
    picture = np.asarray(Image.open(source).convert("RGB"))
    height, width, _ = picture.shape
    if "--fourier" not in flags:  # the fastest wave spans about four pixels
        flags = ["--fourier", str(math.ceil(math.log2(max(height, width)))), *flags]

    with tempfile.TemporaryDirectory() as work:
        positions, colours, run = (f"{work}/{name}" for name in ("xy.npy", "rgb.npy", "run"))
        np.save(positions, np.indices((height, width), dtype=np.int32).reshape(2, -1).T)
        np.save(colours, picture.reshape(-1, 3))
        train = [mlpc, "train", positions, "--labels", colours, "--out", run, "--val-split", "0"]
        subprocess.run([*train, *flags], check=True)
        lines = subprocess.check_output([mlpc, "predict", run, positions], text=True).splitlines()

    fitted = np.loadtxt(lines[1:], delimiter=",").reshape(picture.shape).clip(0, 255)
    Image.fromarray(fitted.round().astype(np.uint8)).save(result)
    print(f"PSNR {10 * np.log10(255**2 / np.mean((fitted - picture) ** 2)):.1f} dB")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
