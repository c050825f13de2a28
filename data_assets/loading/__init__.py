"""Reading a store: PyTorch loaders and exports."""
