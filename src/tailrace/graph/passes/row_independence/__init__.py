"""Prove that a function treats the rows of a batch separately, so that requests may share a call.

    why_rows_mix(function, shapes) is None

means this. Take any calls that each have at least one row, the same number in all their arguments, and that
agree on all other lengths. Then one call on their concatenated arguments fails if and only if one of them
does, and otherwise gives their concatenated results, up to rounding, with one row for each row. The message
of its error may quote any of the calls. Arithmetic on shapes is assumed not to overflow.

The proof is an abstract interpretation: `facts` has what can be known about a tensor, `dense`, `sparse` and
`lists` have the rules for ops, and `proof` applies them. An op with no rule may only see values that do not
depend on the batch. A wrong refusal costs speed, but a wrong proof gives one client another's data.
"""

from tailrace.graph.passes.row_independence.proof import why_rows_mix

__all__ = ["why_rows_mix"]
