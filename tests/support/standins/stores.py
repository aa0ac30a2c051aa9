"""The services' own access to buckets, through the vendors' clients."""

import functools
import os
from pathlib import Path
from urllib.parse import urlsplit


class S3:
    """The server that AWS's variables name when this is made."""

    def __init__(self):
        self._url = os.environ["AWS_ENDPOINT_URL"]
        self.host = urlsplit(self._url).netloc
        self.keys = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]

    @functools.cached_property
    def client(self):
        import boto3

        return boto3.Session(*self.keys, region_name="minio").client("s3", endpoint_url=self._url)

    def names(self, bucket, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def read(self, bucket, name):
        return self.client.get_object(Bucket=bucket, Key=name)["Body"].read()

    def write(self, bucket, name, content):
        self.client.put_object(Bucket=bucket, Key=name, Body=content)


class CloudStorage:
    @functools.cached_property
    def client(self):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage

        options = {"api_endpoint": os.environ["STORAGE_EMULATOR_HOST"]}
        return storage.Client("test", AnonymousCredentials(), client_options=options)

    def names(self, bucket, prefix):
        return [blob.name for blob in self.client.list_blobs(bucket, prefix=prefix)]

    def read(self, bucket, name):
        return self.client.bucket(bucket).blob(name).download_as_bytes()

    def write(self, bucket, name, content):
        self.client.bucket(bucket).blob(name).upload_from_string(content)


class Stores:
    def __init__(self, s3=None):
        self._by_scheme = {"gs": CloudStorage(), "s3": s3, "minio": s3}

    def files(self, uri):
        """The content of each file under an address, by its path from there. A lone file's path is ""."""
        store, bucket, key = self._locate(uri)
        names = [name for name in store.names(bucket, key) if f"{name}/".startswith(f"{key}/")]
        return {name[len(key) + 1 :]: store.read(bucket, name) for name in names}

    def download(self, uri, path):
        """An address with nothing under it is no error."""
        for name, content in self.files(uri).items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)

    def upload(self, path, uri):
        """Nor is a path with nothing there. An empty folder leaves no trace."""
        store, bucket, key = self._locate(uri)
        for file in filter(Path.is_file, (path, *path.rglob("*"))):
            store.write(bucket, Path(key, file.relative_to(path)).as_posix(), file.read_bytes())

    def _locate(self, uri):
        scheme, _, rest = uri.partition("://")
        assert self._by_scheme.get(scheme), f"The stand-in has no store for {uri}."
        bucket, _, key = rest.partition("/")
        return self._by_scheme[scheme], bucket, key
