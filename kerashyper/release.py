"""This release's number. The copy of the package in an MLflow model has no metadata to read it from."""

VERSION = "0.3.0"
