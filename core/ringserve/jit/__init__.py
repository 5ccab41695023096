"""numba, as ringserve uses it. Every use of numba's and llvmlite's private names is here."""
