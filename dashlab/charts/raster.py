"""Paints any number of rectangles into an image, each in exact proportion to the area that it covers."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float64]


def paint(left: Floats, right: Floats, bottom: Floats, top: Floats, values: Floats, width: int, height: int) -> Floats:
    """Sums each rectangle's `values`, weighted by coverage, into a (channels, height, width) array. Edges are pixels.

    A rectangle is four signed corners, and summing along both axes spreads those over its area. Sharing each corner
    among the four nearest pixels gives partly covered pixels their exact share, so nothing is too small to count.
    """
    cells, weights = [], []
    for x, x_sign in ((left.clip(0, width), 1), (right.clip(0, width), -1)):
        for y, y_sign in ((bottom.clip(0, height), 1), (top.clip(0, height), -1)):
            column, row = x.astype(np.int64), y.astype(np.int64)
            for dx, x_share in ((0, 1 - (x - column)), (1, x - column)):
                for dy, y_share in ((0, 1 - (y - row)), (1, y - row)):
                    cells.append((row + dy) * (width + 2) + column + dx)
                    weights.append(x_sign * y_sign * x_share * y_share)
    all_cells, all_weights = np.concatenate(cells), np.stack(weights)
    corners = [
        np.bincount(all_cells, (all_weights * channel).ravel(), (height + 2) * (width + 2)) for channel in values.T
    ]
    image = np.stack(corners).astype(np.float64, copy=False).reshape(-1, height + 2, width + 2)
    return image.cumsum(axis=2, out=image).cumsum(axis=1, out=image)[:, :height, :width]


def as_data_uri(premultiplied: Floats) -> str:
    """From RGBA channels from 0 to 255, with the bottom row first."""
    pixels = (premultiplied.clip(0, 255) + 0.5).astype(np.uint8)[:, ::-1]
    image = Image.merge("RGBa", [Image.fromarray(channel) for channel in pixels]).convert("RGBA")
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
