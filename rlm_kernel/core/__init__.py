"""The loop, its events and its calls, with no Jupyter and no litellm."""

__version__ = "0.2.0"
