"""wav2vec2, which gives the letters of every 20 ms of a clip, and its conversion to ONNX."""
