"""Recurrent ops and CTC."""

from tests.ops.ctc import REPEATS, loss
from tests.ops.recurrent import lstm
from tests.support.cases import case, i64
from tests.support.gradient_cases import row

STATES = 1, 6  # cs and h

CASES = {
    "lstm": row(case("BlockLSTM", i64(3), *lstm(3, 2), use_peephole=True), outputs=STATES, numerical=1),
    "lstm_by_h_alone": row(case("BlockLSTM", i64(2), *lstm(2, 1)), outputs=(6,), numerical=1),
    # TensorFlow's gradient has the gates in the first version's order, which is wrong.
    "lstm_v2": row(
        case("BlockLSTMV2", i64(3), *lstm(3, 2), use_peephole=True), outputs=STATES, numerical=1, tensorflow=0
    ),
    "ctc": row(loss(REPEATS, [6, 2, 5]), outputs=(0,), numerical=1),
}
