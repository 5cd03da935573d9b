"""Operators that read an image at given places: grids, and regions of interest."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.maths import grids
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank, requested_shape
from tensorkiln.maths.regions import align_regions, max_pool_regions
from tensorkiln.operators.registry import operator
from tensorkiln.operators.windows import per_axis
from tensorkiln.primitives import Tensor, require

operator("GridSample", since=16, widens=False)(grids.grid_sample)


@operator("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    """An axis of size 1 lies at -1 with `align_corners`, as in ONNX's function body, where PyTorch has 0."""
    given = size.dims()
    require(int(len(given) in (4, 5)), "size must have 4 or 5 elements, but is ", given)
    batch, *space = requested_shape((given[0], *given[2:]))
    return grids.affine_grid(theta, batch, space, align_corners=bool(align_corners))


@operator("RoiAlign", since=10)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """As in ONNX's reference and ONNX Runtime, `max` is over the weighted corners of the samples."""
    check_choice("mode", mode, ("avg", "max"))
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
    check_at_least("output_height", output_height, 1)
    check_at_least("output_width", output_width, 1)
    check_at_least("sampling_ratio", sampling_ratio, 0)
    check_rank(x, 4)
    check_rank(images, 1, "batch_indices")
    is_shifted = coordinate_transformation_mode == "half_pixel"
    corners = rois.conform((images.count, 4), "rois") * spatial_scale - 0.5 * is_shifted
    bins, averages = (output_height, output_width), mode == "avg"
    return align_regions(x, corners, images, bins, per_bin=sampling_ratio, averages=averages, may_be_thin=is_shifted)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float) -> Tensor:
    """Corners are rounded to whole pixels and belong to the region, as in Fast R-CNN. An empty bin gives 0."""
    check_rank(x, 4)
    check_rank(rois, 2, "rois")
    down, across = per_axis("pooled_shape", pooled_shape, 2, 1)
    return max_pool_regions(x, rois.conform((rois.shape[0], 5), "rois"), (down, across), spatial_scale)
