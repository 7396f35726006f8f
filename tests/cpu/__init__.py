"""What is peculiar to CPU_ENGINE: instruction sets, threads and memory."""
