"""`tr.distribute`."""

from typing import TYPE_CHECKING

from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.api.distribute.datasets import DistributedDataset as DistributedDataset
    from tailrace.api.distribute.datasets import DistributedIterator as DistributedIterator
    from tailrace.api.distribute.local_strategies import MirroredStrategy as MirroredStrategy
    from tailrace.api.distribute.local_strategies import OneDeviceStrategy as OneDeviceStrategy
    from tailrace.api.distribute.options import InputContext as InputContext
    from tailrace.api.distribute.options import InputOptions as InputOptions
    from tailrace.api.distribute.options import InputReplicationMode as InputReplicationMode
    from tailrace.api.distribute.options import RunOptions as RunOptions
    from tailrace.api.distribute.reductions import CrossDeviceOps as CrossDeviceOps
    from tailrace.api.distribute.reductions import HierarchicalCopyAllReduce as HierarchicalCopyAllReduce
    from tailrace.api.distribute.reductions import NcclAllReduce as NcclAllReduce
    from tailrace.api.distribute.reductions import ReduceOp as ReduceOp
    from tailrace.api.distribute.reductions import ReductionToOneDevice as ReductionToOneDevice
    from tailrace.api.distribute.strategy import ReplicaContext as ReplicaContext
    from tailrace.api.distribute.strategy import Strategy as Strategy
    from tailrace.api.distribute.strategy import StrategyExtended as StrategyExtended
    from tailrace.api.distribute.strategy import experimental_set_strategy as experimental_set_strategy
    from tailrace.api.distribute.strategy import get_replica_context as get_replica_context
    from tailrace.api.distribute.strategy import get_strategy as get_strategy
    from tailrace.api.distribute.strategy import has_strategy as has_strategy
    from tailrace.api.distribute.strategy import in_cross_replica_context as in_cross_replica_context
    from tailrace.api.distribute.unavailable import MultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy
    from tailrace.api.distribute.unavailable import TPUStrategy as TPUStrategy
    from tailrace.api.distribute.values import DistributedValues as DistributedValues
    from tailrace.cluster import cluster_resolver as cluster_resolver
    from tailrace.cluster.server import Server as Server
    from tailrace.public.distribute import experimental as experimental
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)
