"""`serve`: folders of any store as read-only S3 buckets, for programs that have an S3 client of their own."""
