"""Colour pictures from a camera that pans, made by arithmetic alone, and the ways to stack them."""

import numpy as np

# How three pictures of (H, W, 3) make a stack, and its stack_axis.
LAYOUTS = {
    "(3, 3, H, W)": (lambda pictures: np.stack(pictures).transpose(0, 3, 1, 2), 0),
    "(3, H, W, 3)": (np.stack, 0),
    "(9, H, W)": (lambda pictures: np.concatenate(pictures, -1).transpose(2, 0, 1), 0),
    "(H, W, 9)": (lambda pictures: np.concatenate(pictures, -1), -1),
}


def picture(step, shape=(9, 11), pan=1):
    """Tiles that move by `pan` pixels a step, behind a dot and a few pixels that flicker."""
    y, x, channel = np.ogrid[: shape[0], pan * step : pan * step + shape[1], :3]
    tiles = (x // 3 * 7919 + y // 4 * 104729 + channel * 31) ** 2 // 1000 % 251
    flicker = (x * 5 + y * 3 + step * pan) % 23 == 0
    pixels = (tiles + flicker * (x % 3 - 1)).astype(np.uint8)
    pixels[step % shape[0], 3 * step % shape[1]] = 255
    return pixels


def stack(layout, step, first=0, **options):
    """Steps before `first` repeat its picture, as at the start of an episode."""
    pictures = [picture(max(first, each), **options) for each in range(step - 2, step + 1)]
    return np.ascontiguousarray(LAYOUTS[layout][0](pictures))
