"""Brings one image to 8-bit grey levels and to a given size. No step looks at any other image."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from labctl.array_files import Array, Shape
from labctl.errors import LabctlError

MAX_IMAGE_SIDE = 256
USUAL_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_grey(image: Array, source: object) -> Array:
    """Returns a (height, width) or (height, width, channels) image as grey on black.

    It keeps its scale and its number type. Raises LabctlError, naming `source`, if a pixel is not finite.
    """
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise LabctlError(f"{source} has NaN or infinite pixels.")
    if image.ndim == 2:
        return image
    channels = image.shape[2]
    grey = image[..., :3] @ LUMA if channels > 2 else image[..., 0]
    alpha = image[..., -1]
    if channels in (2, 4) and alpha.min() < alpha.max():
        # Black ink on a transparent ground has its picture in the alpha channel alone.
        is_black_ink = not grey[alpha > 0].any()
        grey = alpha if is_black_ink else grey * (alpha / alpha.max())
    return _cast(grey, image.dtype)


def shrunk(image: Array) -> Array:
    """Returns a grey image with at most MAX_IMAGE_SIDE pixels a side, in the same proportions."""
    longest = max(image.shape)
    if longest <= MAX_IMAGE_SIDE:
        return image
    return _resized(image, MAX_IMAGE_SIDE / longest)


def black_and_white(darkest: float, brightest: float) -> tuple[float, float]:
    """Returns the values that become the levels 0 and 255, for pixels between these two."""
    if darkest < 0:
        return darkest, max(brightest, 0)
    for full_scale in USUAL_FULL_SCALES:
        if full_scale / 2 < brightest <= full_scale:
            return 0, full_scale
    return 0, brightest or 1


def to_8_bits(image: Array) -> NDArray[np.uint8]:
    """Returns a grey image of any number type as levels from 0 to 255, on a scale chosen from it alone.

    An image that holds 8-bit levels, as whole numbers or divided by 255, gets exactly those levels.
    """
    darkest = float(image.min())
    brightest = float(image.max())
    if image.dtype == np.uint8 and brightest > 1:
        return image
    if darkest >= 0 and brightest <= 255:
        white = 1 if brightest <= 1 else 255
        levels = image * np.float64(255 / white)
        if np.abs(levels - np.rint(levels)).max() < 1e-3:
            return scaled(image, 0, white)
    return scaled(image, *black_and_white(darkest, brightest))


def scaled(image: Array, black: float, white: float) -> NDArray[np.uint8]:
    """Returns a grey image as 8-bit levels, with `black` at 0 and `white` at 255."""
    levels = (image - np.float64(black)) * (255 / (white - black))
    return _cast(np.clip(levels, 0, 255), np.dtype(np.uint8))


def fitted(images: Collection[NDArray[np.uint8]], shape: Shape) -> NDArray[np.uint8]:
    """Returns (count, *shape) images, each centred on black and as large as fits without distortion."""
    rows, columns = shape
    canvases = np.zeros((len(images), rows, columns), np.uint8)
    for image, canvas in zip(images, canvases, strict=True):
        if image.shape != canvas.shape:
            image = _resized(image, min(rows / image.shape[0], columns / image.shape[1]))
        height, width = image.shape
        top = (rows - height) // 2
        left = (columns - width) // 2
        canvas[top : top + height, left : left + width] = image
    return canvases


def _resized(image: Array, scale: float) -> Array:
    from PIL import Image

    height = max(1, round(image.shape[0] * scale))
    width = max(1, round(image.shape[1] * scale))
    picture = Image.fromarray(image.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR)
    return _cast(np.asarray(picture), image.dtype)


def _cast(values: Array, dtype: np.dtype) -> Array:
    if dtype.kind != "f":
        values = np.rint(values)
    return values.astype(dtype)
