"""Files in a folder or an S3 bucket: uploads and the cache."""
