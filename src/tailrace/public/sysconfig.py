"""`tr.sysconfig`."""

from tailrace.core.build_info import BUILD_INFO


def get_build_info() -> dict[str, bool]:
    return dict(BUILD_INFO)
