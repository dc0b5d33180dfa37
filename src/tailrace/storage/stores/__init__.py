"""The adapter over fsspec: `base` for any filesystem, and what S3, GCS and HTTP each do better."""
