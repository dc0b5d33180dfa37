"""`tr.sysconfig`."""


def get_build_info() -> dict[str, bool]:
    return {"is_cuda_build": False, "is_rocm_build": False, "is_tensorrt_build": False}
