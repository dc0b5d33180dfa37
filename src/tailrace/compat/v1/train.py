"""`tr.compat.v1.train`."""
# ruff: noqa: F401  (What it imports, it offers.)

from tailrace.api.summary.v1 import summary_iterator
from tailrace.api.v1.training.checkpoint_files import (
    checkpoint_exists,
    generate_checkpoint_state_proto,
    get_checkpoint_mtimes,
    remove_checkpoint,
    update_checkpoint_state,
)
from tailrace.api.v1.training.decay import (
    cosine_decay,
    cosine_decay_restarts,
    exponential_decay,
    inverse_time_decay,
    linear_cosine_decay,
    natural_exp_decay,
    piecewise_constant,
    polynomial_decay,
)
from tailrace.api.v1.training.global_step import (
    assert_global_step,
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)
from tailrace.api.v1.training.hooks import (
    CheckpointSaverHook,
    CheckpointSaverListener,
    FeedFnHook,
    FinalOpsHook,
    LoggingTensorHook,
    NanLossDuringTrainingError,
    NanTensorHook,
    SecondOrStepTimer,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    StepCounterHook,
    StopAtStepHook,
    SummarySaverHook,
)
from tailrace.api.v1.training.meta_graphs import export_meta_graph
from tailrace.api.v1.training.monitored_session import (
    ChiefSessionCreator,
    MonitoredSession,
    MonitoredTrainingSession,
    Scaffold,
    SessionCreator,
    SingularMonitoredSession,
    start_queue_runners,
)
from tailrace.api.v1.training.optimizer import Optimizer
from tailrace.api.v1.training.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    ProximalAdagradOptimizer,
    ProximalGradientDescentOptimizer,
    RMSPropOptimizer,
)
from tailrace.api.v1.training.saver import Saver, import_meta_graph
from tailrace.api.v1.training.warm_start import init_from_checkpoint
from tailrace.compat import fallback as _fallback
from tailrace.core.protos import SaverDef
from tailrace.formats.checkpoint import load_checkpoint as NewCheckpointReader

piecewise_constant_decay = piecewise_constant

__getattr__, __dir__ = _fallback.names(globals())
