"""The simulated GPUs as the driver shows them to any process: through NVML and `nvidia-smi`."""
