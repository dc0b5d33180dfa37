"""`libtensorflow.so`: TensorFlow's C API, translated onto the Python runtime. `build` makes it."""
