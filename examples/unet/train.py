"""Trains the demo's U-Net to mark the discs, and not the squares, in noisy synthetic images.

Needs tensorflow and tf-keras (Keras 2). Writes unet.h5, image.npy (an image it never saw) and keras_mask.npy (Keras's
answer for that image) beside this file, in under a minute on one core.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tf_keras as keras

HERE = Path(__file__).resolve().parent
SIZE = 64


def draw(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Images of two squares and two discs, in random colours, and the masks of the discs."""
    rows, columns = np.mgrid[:SIZE, :SIZE]
    images = np.broadcast_to(rng.uniform(0, 0.25, (count, 1, 1, 3)), (count, SIZE, SIZE, 3)).copy()
    masks = np.zeros((count, SIZE, SIZE, 1), np.float32)
    for image, mask in zip(images, masks, strict=True):
        for is_disc in rng.permutation([True, True, False, False]):
            dy, dx = rows - rng.uniform(8, SIZE - 8), columns - rng.uniform(8, SIZE - 8)
            inside = (np.hypot(dy, dx) if is_disc else np.maximum(abs(dy), abs(dx))) < rng.uniform(5, 10)
            image[inside], mask[inside] = rng.uniform(0.3, 1, 3), is_disc
    return (images + rng.normal(0, 0.05, images.shape)).astype(np.float32), masks


def unet() -> Any:
    layers = keras.layers

    def convolve(x: Any, channels: int) -> Any:
        x = layers.Conv2D(channels, 3, padding="same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))

    x = image = keras.Input((SIZE, SIZE, 3), name="image")
    skips = []
    for channels in (8, 16, 24):
        skips.append(convolve(x, channels))
        x = layers.MaxPooling2D()(skips[-1])
    x = convolve(convolve(x, 32), 32)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = convolve(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid", name="mask")(x), name="discs")


def main() -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = unet()
    epochs, images, batch = 12, 2000, 8
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, epochs * images // batch)
    model.compile(keras.optimizers.Adam(schedule), "binary_crossentropy")
    model.fit(*draw(images, rng), batch_size=batch, epochs=epochs, verbose=2)

    unseen, truth = draw(200, rng)
    answer = model.predict(unseen, verbose=0)
    found, wanted = answer > 0.5, truth > 0.5
    print(f"intersection over union on unseen images: {(found & wanted).sum() / (found | wanted).sum():.3f}")
    model.save(HERE / "unet.h5", include_optimizer=False)
    np.save(HERE / "image.npy", unseen[:1])
    np.save(HERE / "keras_mask.npy", answer[:1])


if __name__ == "__main__":
    main()
