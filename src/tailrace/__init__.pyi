from tailrace.api import raw_ops as raw_ops
from tailrace.api import train as train
from tailrace.api.composite import RaggedTensor as RaggedTensor
from tailrace.api.composite import SparseTensor as SparseTensor
from tailrace.api.constants import constant as constant
from tailrace.api.control_flow import case as case
from tailrace.api.control_flow import cond as cond
from tailrace.api.control_flow import switch_case as switch_case
from tailrace.api.control_flow import while_loop as while_loop
from tailrace.api.function import function as function
from tailrace.api.gradients import GradientTape as GradientTape
from tailrace.api.gradients import UnconnectedGradients as UnconnectedGradients
from tailrace.api.gradients import custom_gradient as custom_gradient
from tailrace.api.gradients import gradients as gradients
from tailrace.api.gradients import stop_gradient as stop_gradient
from tailrace.api.module import Module as Module
from tailrace.api.tensor_spec import TensorSpec as TensorSpec
from tailrace.api.variable import Variable as Variable
from tailrace.core import dtypes as dtypes
from tailrace.core import errors as errors
from tailrace.core.dispatch import convert_to_tensor as convert_to_tensor
from tailrace.core.dtypes import DType as DType
from tailrace.core.dtypes import as_dtype as as_dtype
from tailrace.core.dtypes import bfloat16 as bfloat16
from tailrace.core.dtypes import bool_ as bool  # noqa: F401
from tailrace.core.dtypes import complex64 as complex64
from tailrace.core.dtypes import complex128 as complex128
from tailrace.core.dtypes import float8_e4m3fn as float8_e4m3fn
from tailrace.core.dtypes import float8_e5m2 as float8_e5m2
from tailrace.core.dtypes import float16 as float16
from tailrace.core.dtypes import float16 as half  # noqa: F401
from tailrace.core.dtypes import float32 as float  # noqa: F401
from tailrace.core.dtypes import float32 as float32
from tailrace.core.dtypes import float64 as double  # noqa: F401
from tailrace.core.dtypes import float64 as float64
from tailrace.core.dtypes import int8 as int8
from tailrace.core.dtypes import int16 as int16
from tailrace.core.dtypes import int32 as int32
from tailrace.core.dtypes import int64 as int64
from tailrace.core.dtypes import qint8 as qint8
from tailrace.core.dtypes import qint16 as qint16
from tailrace.core.dtypes import qint32 as qint32
from tailrace.core.dtypes import quint8 as quint8
from tailrace.core.dtypes import quint16 as quint16
from tailrace.core.dtypes import resource as resource
from tailrace.core.dtypes import string as string
from tailrace.core.dtypes import uint8 as uint8
from tailrace.core.dtypes import uint16 as uint16
from tailrace.core.dtypes import uint32 as uint32
from tailrace.core.dtypes import uint64 as uint64
from tailrace.core.dtypes import variant as variant
from tailrace.core.shapes import TensorShape as TensorShape
from tailrace.core.sparse_gradients import IndexedSlices as IndexedSlices
from tailrace.core.tensor import Tensor as Tensor
from tailrace.graph.tracing import init_scope as init_scope
from tailrace.saving.model import Model as Model
from tailrace.saving.model import load as load

__version__: str
