"""Writers that convert a policy to C or ONNX."""
