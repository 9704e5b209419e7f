"""Draws the demo's image beside Kiln's mask, and checks the mask against Keras's answer."""

import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
SHADES = np.array(list(" .:-=+*#%@"))
TOLERANCE = 1.5e-2  # Relative L2. It allows for FP16.


def sketch(plane: np.ndarray) -> list[str]:
    """Values in 0..1 as text, one character to 4x2 pixels."""
    cells = plane.reshape(plane.shape[0] // 4, 4, -1, 2).mean(axis=(1, 3))
    return ["".join(row) for row in SHADES[np.rint(cells.clip(0, 1) * (len(SHADES) - 1)).astype(int)]]


def main() -> int:
    image, mask, keras_mask = np.load(HERE / "image.npy"), np.load(sys.argv[1]), np.load(HERE / "keras_mask.npy")
    brightness = image[0].mean(axis=-1)
    left, right = sketch((brightness - np.median(brightness)) * 2), sketch(mask[0, :, :, 0])
    print(f"  {'the image':{len(left[0])}}   the discs that the U-Net finds")
    for picture, answer in zip(left, right, strict=True):
        print(f" |{picture}| |{answer}|")
    error = float(np.linalg.norm(mask - keras_mask) / np.linalg.norm(keras_mask))
    print(f"Relative L2 difference from Keras: {error:.1e}")
    return int(not error <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
