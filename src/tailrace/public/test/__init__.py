"""`tr.test`: test cases, checks of gradients, and questions about this build."""

from typing import TYPE_CHECKING

from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.autodiff.checker import numerical_gradient as numerical_gradient
    from tailrace.public.test import experimental as experimental
    from tailrace.public.test.benchmark import Benchmark as Benchmark
    from tailrace.public.test.benchmark import benchmark_config as benchmark_config
    from tailrace.public.test.comparisons import assert_equal_graph_def as assert_equal_graph_def
    from tailrace.public.test.gradients import compute_gradient as compute_gradient
    from tailrace.public.test.platform import gpu_device_name as gpu_device_name
    from tailrace.public.test.platform import is_built_with_cuda as is_built_with_cuda
    from tailrace.public.test.platform import is_built_with_gpu_support as is_built_with_gpu_support
    from tailrace.public.test.platform import is_built_with_rocm as is_built_with_rocm
    from tailrace.public.test.platform import is_built_with_xla as is_built_with_xla
    from tailrace.public.test.platform import is_cpu_target_available as is_cpu_target_available
    from tailrace.public.test.platform import is_gpu_available as is_gpu_available
    from tailrace.public.test.test_case import TestCase as TestCase
    from tailrace.public.test.test_case import disable_with_predicate as disable_with_predicate
    from tailrace.public.test.test_case import main as main
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)
