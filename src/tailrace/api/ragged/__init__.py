"""`tr.ragged`, and the ragged versions of the functions that `wrapping.or_ragged` marks."""

from tailrace.api.ragged.arrays import boolean_mask as boolean_mask
from tailrace.api.ragged.arrays import stack as stack
from tailrace.api.ragged.creation import constant as constant
from tailrace.api.ragged.creation import range as range
from tailrace.api.ragged.elementwise import map_flat_values as map_flat_values
from tailrace.api.ragged.features import cross as cross
from tailrace.api.ragged.features import cross_hashed as cross_hashed
from tailrace.api.ragged.partitions import row_splits_to_segment_ids as row_splits_to_segment_ids
from tailrace.api.ragged.partitions import segment_ids_to_row_splits as segment_ids_to_row_splits
from tailrace.api.ragged.selection import stack_dynamic_partitions as stack_dynamic_partitions
