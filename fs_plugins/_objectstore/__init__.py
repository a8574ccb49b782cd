"""What S3, GCS and Azure share."""
