"""The models in examples/, against PyTorch."""
