"""Runs networks. A backend maps named arrays to named arrays, in batches."""

import os

# ONNX Runtime's own builds send telemetry over the network unless this is set before it is imported (its Privacy.md).
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
