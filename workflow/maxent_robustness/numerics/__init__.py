"""Numerical building blocks: JIT compilation, SIMD vectors, the FFT, the MLP, Adam and seeds.

A *kernel* is a function compiled with `jit.kernel`. It cannot allocate, and it checks no bounds.
The order of a kernel's floating-point operations is fixed, so results do not depend on a BLAS
library or a thread count. Reordering them changes the results of training in the last bit.
"""
