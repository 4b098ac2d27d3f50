"""Plumbing that knows nothing of torch: errors, files, processes, threads and templates."""
