"""OpenVINO IR as a `Graph`: its XML, its two files, and cutting layers out."""
