"""Stores on S3-compatible storage. Imported only when a location is an s3:// URL."""
