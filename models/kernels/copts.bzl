"""What the CPU kernels are compiled with: LibTorch's threads, and loops that are vectorized whatever their length."""

KERNEL_COPTS = [
    "-fopenmp",
    "-fno-trapping-math",
    "-fvect-cost-model=dynamic",
]
