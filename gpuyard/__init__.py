"""GPU training on Azure, your own SSH hosts or a laptop, with no server to look after."""

__version__ = "0.4.0"
