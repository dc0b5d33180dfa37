"""What TensorFlow reports of its build."""

BUILD_INFO = {"is_cuda_build": False, "is_rocm_build": False, "is_tensorrt_build": False}
