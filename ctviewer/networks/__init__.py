"""PyTorch networks, one file for each architecture.

The attribute names of parameters and submodules are the tensor names in `model.safetensors` and in the ONNX graph.
Renaming one breaks every stored model.
"""
