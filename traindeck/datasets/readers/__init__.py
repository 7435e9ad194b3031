"""One file for each way in which a dataset may be laid out."""
