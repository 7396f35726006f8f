"""Deep-learning graphs on CPUs, NVIDIA GPUs and AMD GPUs."""
