"""From texts to answers without TensorFlow. An ONNX export carries these files, with all that they import."""
