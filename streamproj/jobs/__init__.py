"""Work that outlives its client: submitted to a cluster, recorded in storage, and resumable."""
