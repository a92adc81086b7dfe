"""All that knows Numba's insides, BLAS or the processor. A student can skip this folder."""
