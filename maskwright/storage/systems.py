"""Connecting to a file system, and saying why that failed."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import fsspec
import fsspec.config

from maskwright.errors import UserError
from maskwright.storage.overlap import REQUESTS

_SIGNING_IN = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
}


def _scheme(path: str) -> str:
    scheme = path.partition("://")[0] if "://" in path else "file"
    return {"s3a": "s3", "gcs": "gs"}.get(scheme, scheme)


def is_bucket(path: str) -> bool:
    return _scheme(path) in _SIGNING_IN


@functools.cache
def connected(scheme: str) -> fsspec.AbstractFileSystem:
    options: dict[str, Any] = {}
    if scheme == "s3":
        # botocore retries statuses and connections, and s3fs bodies that break off. Their 5 attempts would fail a
        # long run at one error in twenty. gcsfs retries all three.
        ours = {"max_pool_connections": REQUESTS, "retries": {"total_max_attempts": 8}}
        options["config_kwargs"] = ours | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    # Other processes change a bucket too, so no listing is remembered. The Hub's client cannot do without.
    return fsspec.filesystem(scheme, use_listings_cache=scheme == "hf", skip_instance_cache=True, **options)


@contextlib.contextmanager
def reaching(path: str) -> Iterator[fsspec.AbstractFileSystem]:
    """Yield the path's file system. Whatever fails in a bucket, except a missing file, becomes a UserError."""
    scheme, system = _scheme(path), None
    try:
        yield (system := connected(scheme))
    except FileNotFoundError:
        if not is_bucket(path):
            raise
        _require_bucket(scheme, "/".join(path.split("/")[:3]))
        raise FileNotFoundError(f"{path} does not exist") from None
    except Exception as error:  # Each library has errors of its own.
        if system and not is_bucket(path) and scheme != "hf":
            raise
        raise UserError(f"{path} cannot be opened: {_explained(scheme, error)}.") from None


def _explained(scheme: str, error: Exception) -> str:
    """Return the cause of a failure, followed by its remedy."""
    said = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if scheme == "hf":
        return f"{said}. Check the name and the network. For a private or gated data set, run `hf auth login` first"
    if scheme not in _SIGNING_IN:
        return f"{said}. Check what stands before its ://"
    if isinstance(error, ImportError) and scheme == "s3":
        return "S3 needs s3fs. Install the `s3` extra: pip install '.[s3]', in Maskwright's checkout"
    if "Credential" in type(error).__name__ or getattr(error, "code", None) == 401:
        return f"there are no valid credentials ({said}). {_SIGNING_IN[scheme]}"
    if isinstance(error, PermissionError) or said.startswith("Forbidden"):
        return f"access is denied ({said}). Use credentials that may list and read there, and write to an output"
    return f"{said}. Check the path, the network and the endpoint, then run the command again"


@functools.cache
def _require_bucket(scheme: str, bucket: str) -> None:
    try:
        connected(scheme).info(bucket)
    except Exception as error:  # Credentials for one folder may be denied a look at the bucket.
        if isinstance(error, FileNotFoundError):
            raise UserError(f"There is no bucket {bucket}. Check its name, or create it first.") from None
