"""The compiled loops for quadratic forms. `forms.py` prepares their arguments, and answers for their sizes.

Everything here is real. A sample's two vectors simply hold `WIDTH` neighbouring numbers.
"""

from typing import Any

from labctl.optics.fused import lanes
from labctl.optics.fused.lanes import inlined
from labctl.optics.fused.processor import BLOCK_IMAGES, ROWS, SAMPLE_BYTES, WIDTH


@inlined
def _add_products(
    totals: int, stride: int, left: Any, first: int, down: int, across: int, rows: int, right: int, terms: int
) -> None:
    """Adds a product of two matrices to `ROWS` samples, which start at `totals` and are `stride` bytes apart.

    The left matrix has `left[first + row * down + term * across]`, and repeats its last row if it has fewer
    than `ROWS` `rows`. The right one has a sample for each of the `terms`. The sums stay in registers.
    """
    last = rows - 1
    total_0 = lanes.load(totals)
    total_1 = lanes.load(totals + stride)
    total_2 = lanes.load(totals + 2 * stride)
    total_3 = lanes.load(totals + 3 * stride)
    total_4 = lanes.load(totals + 4 * stride)
    total_5 = lanes.load(totals + 5 * stride)
    for term in range(terms):
        sample = lanes.load(right + term * SAMPLE_BYTES)
        top = first + term * across
        total_0 = total_0 + lanes.scaled(sample, left[top])
        total_1 = total_1 + lanes.scaled(sample, left[top + min(1, last) * down])
        total_2 = total_2 + lanes.scaled(sample, left[top + min(2, last) * down])
        total_3 = total_3 + lanes.scaled(sample, left[top + min(3, last) * down])
        total_4 = total_4 + lanes.scaled(sample, left[top + min(4, last) * down])
        total_5 = total_5 + lanes.scaled(sample, left[top + min(5, last) * down])
    lanes.store(totals, total_0)
    lanes.store(totals + stride, total_1)
    lanes.store(totals + 2 * stride, total_2)
    lanes.store(totals + 3 * stride, total_3)
    lanes.store(totals + 4 * stride, total_4)
    lanes.store(totals + 5 * stride, total_5)


@inlined
def _share_of_rows(forms: Any, corner: int, top: int, size: int, strip: int, totals: int) -> Any:
    """Returns what `ROWS` rows from `top` on add to xᵀQx, for each x in `strip`. Q starts at `corner`."""
    rows = min(ROWS, size - top)
    first = corner + top * size
    on_diagonal = strip + top * SAMPLE_BYTES
    for row in range(ROWS):
        lanes.store(totals + row * SAMPLE_BYTES, lanes.zero())
    _add_products(totals, SAMPLE_BYTES, forms, first, size, 1, rows, strip, top)
    # What lies left of the diagonal block stands for its mirror image too.
    for row in range(ROWS):
        total = lanes.load(totals + row * SAMPLE_BYTES)
        lanes.store(totals + row * SAMPLE_BYTES, total + total)
    _add_products(totals, SAMPLE_BYTES, forms, first + top, size, 1, rows, on_diagonal, rows)
    share = lanes.zero()
    for offset in range(0, rows * SAMPLE_BYTES, SAMPLE_BYTES):
        share = share + lanes.real_products(lanes.load(totals + offset), lanes.load(on_diagonal + offset))
    return share


def evaluate_forms(
    forms: Any, vectors: Any, values: Any, scratch: Any, classes: int, size: int, count: int
) -> None:
    """Sets the (count, classes) `values` to xᵀQx, for (count, size) `vectors` and symmetric `forms`.

    The lanes are images. `scratch` holds `BLOCK_IMAGES * (size + 1) + ROWS * WIDTH` numbers.
    """
    strips = lanes.address_of(scratch)
    sums = strips + 4 * BLOCK_IMAGES * size
    totals = sums + 4 * BLOCK_IMAGES
    for start in range(0, count, BLOCK_IMAGES):
        images = min(BLOCK_IMAGES, count - start)
        for image in range(images):
            lane = image // WIDTH * WIDTH * size + image % WIDTH
            for index in range(size):
                scratch[lane + index * WIDTH] = vectors[(start + image) * size + index]
        for label in range(classes):
            for image in range(BLOCK_IMAGES):
                scratch[BLOCK_IMAGES * size + image] = 0
            for top in range(0, size, ROWS):
                for image in range(0, images, WIDTH):
                    strip = strips + 4 * image * size
                    share = _share_of_rows(forms, label * size * size, top, size, strip, totals)
                    lanes.store(sums + 4 * image, lanes.load(sums + 4 * image) + share)
            for image in range(images):
                values[(start + image) * classes + label] = scratch[BLOCK_IMAGES * size + image]


def sum_outer_products(
    vectors: Any,
    weights: Any,
    sums: Any,
    scratch: Any,
    classes: int,
    size: int,
    count: int,
    height: int,
    width: int,
    part: int,
    parts: int,
) -> None:
    """Adds w xxᵀ to the lower triangles of the (classes, height, width) `sums`, for each x of `vectors`.

    `vectors` is (count, size), followed by `WIDTH` spare numbers, and `weights` is (count, classes). The
    lanes are columns of the sums. Of the strips of columns, only every `parts`-th is computed, from `part`
    on. `scratch` holds `BLOCK_IMAGES * WIDTH` numbers.
    """
    weighted = lanes.address_of(scratch)
    for start in range(0, count, BLOCK_IMAGES):
        images = min(BLOCK_IMAGES, count - start)
        for strip in range(classes * (width // WIDTH)):
            if strip % parts != part:
                continue
            label = strip % classes
            left = strip // classes * WIDTH
            for image in range(images):
                sample = lanes.load(lanes.address_of(vectors) + 4 * ((start + image) * size + left))
                weight = weights[(start + image) * classes + label]
                lanes.store(weighted + image * SAMPLE_BYTES, lanes.scaled(sample, weight))
            for top in range(left, size, ROWS):
                totals = lanes.address_of(sums) + 4 * ((label * height + top) * width + left)
                first = start * size + top
                _add_products(totals, 4 * width, vectors, first, 1, size, ROWS, weighted, images)
