"""Scanpy's usual pipeline, with its default resolution."""

import time

import numpy as np
import scanpy

given, start = np.load("inputs.npz"), time.perf_counter()
cells = scanpy.AnnData(given["X"])
scanpy.pp.scale(cells, max_value=10)
scanpy.pp.pca(cells)
scanpy.pp.neighbors(cells)
scanpy.tl.leiden(cells, flavor="igraph", n_iterations=2)
np.savez("outputs.npz", seconds=time.perf_counter() - start, labels=cells.obs["leiden"].cat.codes)
