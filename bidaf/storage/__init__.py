"""Directories on a disk or at a URI, and the file formats stored in them."""
