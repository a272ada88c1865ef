"""Writing a model as an ONNX graph, by running its own NumPy code on stand-ins for arrays."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ValueError("Export needs the onnx extra: pip install 'expertree[onnx]'.") from error
