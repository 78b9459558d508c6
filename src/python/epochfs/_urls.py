"""Where an archive is: at a path, or at a URL."""

import os
import re

UNSENT = "unsent://"


def is_url(place: str) -> bool:
    return place.startswith(("s3://", "http://", "https://", UNSENT))


def locate(place: str | os.PathLike[str]) -> str:
    """The name of a place that still holds in another working folder."""
    name = os.fsdecode(place)
    if name.startswith(UNSENT):
        return UNSENT + os.path.realpath(name.removeprefix(UNSENT))
    if is_url(name):
        return name
    if other := re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name):
        raise ValueError(f"an archive's URL starts with s3://, https:// or http://, not {other[0]}")
    return os.path.realpath(name)


def redact(place: str) -> str:
    """Without a URL's user, password and query."""
    return re.sub(r"(?s)^(https?://)(?:[^/?]*@)?([^?]*).*", r"\1\2", place)


def join(folder: str, name: str) -> str:
    """A query stays at the end. In a bucket, a question mark is part of the key."""
    path, mark, query = folder.partition("?") if folder.startswith("http") else (folder, "", "")
    return f"{path.rstrip('/')}/{name}{mark}{query}"
