"""Size, shape, grey level and texture of a nodule. Pixels outside it are 0."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from harness import Array, Nodule

# The grey window ends at 200 HU, so calcium is white.
_CALCIUM = 254
_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def features(nodule: Nodule) -> list[float]:
    areas = np.count_nonzero(nodule.slices, axis=(1, 2))
    largest = nodule.slices[areas.argmax()].astype(float)
    outlines = np.array([_outline(image > 0) for image in nodule.slices[areas > 0]])
    return [
        *_size(areas, nodule.pixel_spacing, nodule.slice_thickness),
        *_outline(largest > 0),
        *np.average(outlines, axis=0, weights=areas[areas > 0]),
        *_greys(nodule.slices[nodule.slices > 0]),
        *_layers(largest, nodule.pixel_spacing),
    ]


def _size(areas: Array, spacing: float, thickness: float) -> Array:
    width, height = np.sqrt(areas.max()) * spacing, len(areas) * thickness
    volume = areas.sum() * spacing**2 * thickness
    return np.log([areas.max(), width, volume, height, height / width, areas.mean() / areas.max(), spacing, thickness])


def _outline(mask: Array) -> list[float]:
    """Elongation, solidity, roughness, and the share that is too thin to survive an opening."""
    points = np.argwhere(mask)
    hull = ConvexHull((points[:, None] + _CORNERS).reshape(-1, 2))
    least, most = np.linalg.eigvalsh(np.cov(points.T, bias=True) + np.eye(2) / 12)
    edges = np.count_nonzero(np.diff(mask, axis=0)) + np.count_nonzero(np.diff(mask, axis=1))
    return [
        np.log(most / least),
        len(points) / hull.volume,
        edges / hull.area,
        np.log(edges**2 / len(points)),
        1 - ndimage.binary_opening(mask, np.ones((3, 3))).sum() / len(points),
    ]


def _greys(greys: Array) -> list[float]:
    return [*np.percentile(greys, [10, 50, 75, 90, 100]), greys.std(), np.sqrt(np.mean(greys >= _CALCIUM))]


def _layers(image: Array, spacing: float) -> list[float]:
    """Grey levels from the rim inward, which tell how sharp the margin is, and the texture of the core."""
    depth = ndimage.distance_transform_edt(image > 0)
    rim, second, core = depth == 1, np.abs(depth - min(2, depth.max())) < 0.9, depth >= 0.6 * depth.max()
    slope = np.hypot(*np.gradient(image))
    return [
        image[rim].mean(),
        image[rim].std(),
        image[second].mean(),
        (image[second].mean() - image[rim].mean()) / spacing,
        image[core].mean(),
        np.log1p(image[core].std()),
        np.log1p(slope[core].mean()),
        np.sqrt(np.mean(image[core] >= _CALCIUM)),
        np.log(depth.max() * spacing),
    ]
