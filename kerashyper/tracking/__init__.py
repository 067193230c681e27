"""Writing to MLflow, which is imported only when it is used, through outages of its store."""
