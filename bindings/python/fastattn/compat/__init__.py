"""The call signatures of the libraries that this one replaces. These modules need PyTorch."""
