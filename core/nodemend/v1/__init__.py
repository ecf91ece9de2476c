"""Generated from proto/nodemend/v1 by `make generate`."""
