"""Images to embeddings: sparse where that has been shown to be the same, otherwise dense."""

import numpy as np

from ringserve.batch import Floats, Ints, offsets
from ringserve.detectors.pfrich.features import EMBEDDING
from ringserve.detectors.pfrich.hybrid.sparse import SparseNetwork, read_sparse_network
from ringserve.detectors.pfrich.hybrid.sparse_kernels import Head, embed_sparse
from ringserve.detectors.pfrich.images import Images
from ringserve.runtime.engines import Engine

INPUT = "images"
BUSY_SHARE = 1 / 8
"""An image with more of its pixels lit than this touches nearly every site of the later stages."""
TOLERANCE = 1e-4


class Encoder:
    """The CNN of a bundle. ``sparse`` is None if only its dense graph runs it.

    Parameters
    ----------
    model
        The ONNX file from which to try to take a sparse form, if any.
    dense
        The same network.
    size
        The pixels along each side of an image.
    at_once
        The images in one call of ``dense``. A matrix product rounds by its number of rows, which
        trees amplify, so only 1 makes a track's answer quite independent of its neighbours.
    patterns
        Whether the sparse form may tabulate small patterns of hits, which rounds differently.
    """

    def __init__(
        self, model: bytes | None, dense: Engine, size: int, at_once: int = 1, patterns: bool = True
    ) -> None:
        self.dense, self.size, self.at_once = dense, size, at_once
        self.busy_pixels = int(BUSY_SHARE * size * size)
        probes = probe_images(size)
        expected = np.concatenate(
            [self._run_dense(probes, np.array([row])) for row in range(len(probes.starts) - 1)]
        )
        self.width: int = expected.shape[1]
        sparse = read_sparse_network(model, size, patterns) if model else None
        self.sparse = sparse if sparse and _reproduces(sparse, probes, expected) else None

    def embed(self, images: Images, table: Floats) -> None:
        """Write each image's embedding into its row of a feature table."""
        if self.sparse is None:
            self._embed_dense(images, np.arange(len(table)), table)
        elif embed_sparse(*self.sparse, images[:], self.busy_pixels, table):
            busy = np.flatnonzero(np.diff(images.starts) > self.busy_pixels)
            self._embed_dense(images, busy, table)

    def _embed_dense(self, images: Images, rows: Ints, table: Floats) -> None:
        for first in range(0, len(rows), self.at_once):
            piece = rows[first : first + self.at_once]
            table[piece, EMBEDDING:] = self._run_dense(images, piece)

    def _run_dense(self, images: Images, rows: Ints) -> Floats:
        return self.dense.run({INPUT: images.dense(rows, self.size)})[0]


def probe_images(size: int) -> Images:
    """The empty image, the corners, a border, and scatters from one pixel to a busy image."""
    rng = np.random.default_rng(0)
    area = size * size
    lit = [np.arange(0), np.array([0, size - 1, area - size, area - 1]), np.arange(0, area, size)]
    lit += [np.unique(rng.integers(area, size=count)) for count in (1, 12, 40, area // 8)]
    pixels = np.concatenate(lit)
    values = rng.integers(1, 4, len(pixels)).astype(np.float32)
    return Images(offsets(np.array([len(each) for each in lit])), pixels, values)


def _reproduces(network: SparseNetwork, probes: Images, expected: Floats) -> bool:
    if expected.shape[1:] != Head(*network.head).empty.shape:
        return False
    found = np.empty_like(expected)
    embed_sparse(*network, probes[:], len(probes.pixels), found)
    return np.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE)
