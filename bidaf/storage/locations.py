"""Operations on a local path or a URI that need no file system."""

import os
import posixpath
from urllib.parse import urlsplit

PathOrUri = str | os.PathLike[str]


def is_uri(location: PathOrUri) -> bool:
    """Return True if `location` has a scheme, such as `s3://`."""
    return "://" in os.fspath(location)


def get_base_name(location: PathOrUri) -> str:
    """Return the last component of a path or URI, without the URI's query."""
    text = os.fspath(location)
    return posixpath.basename((urlsplit(text).path if is_uri(text) else text).rstrip("/"))


def join_location(directory: PathOrUri, name: str) -> str:
    """Return the path or URI of `name` in `directory`. A URI keeps its query."""
    if not is_uri(directory):
        return os.path.join(directory, name)
    base, separator, query = os.fspath(directory).partition("?")
    return f"{base.rstrip('/')}/{name}{separator}{query}"
