"""The BMC family: bmc and ibmc."""
