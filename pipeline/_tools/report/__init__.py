"""What `pipeline inspect` shows of an artifact."""
