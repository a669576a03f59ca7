"""The configurable BiDAF network and its settings."""
