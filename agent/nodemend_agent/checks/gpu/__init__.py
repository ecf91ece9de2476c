"""The GPU family: gpu, nvlink, dcgm and dcgm-diag."""
