"""The backends that evaluate or export a graph: NumPy, JAX and ONNX."""
