from tests.support.cases import case, f32, i32, i64, noise
from tests.support.gradient_cases import row

LOGITS, LABELS = noise(2, 3), f32([[0.25, 0.25, 0.5], [0, 1, 0]])
DENSE, SPARSE = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"

CASES = {
    "dense": row(case(DENSE, LOGITS, LABELS), wrt=(0,)),
    "dense_loss_only": row(case(DENSE, LOGITS, LABELS), wrt=(0,), outputs=(0,)),
    "of_labels": row(case(DENSE, LOGITS, LABELS), wrt=(1,), outputs=(0,)),
    # TensorFlow leaves out that the second output depends on the labels, and does not undo a broadcast.
    "backprop_of_labels": row(case(DENSE, LOGITS, LABELS), outputs=(1,), tensorflow=0),
    "labels_broadcast": row(case(DENSE, LOGITS, LABELS[0]), wrt=(1,), tensorflow=0),
    "logits_broadcast": row(case(DENSE, LOGITS[:1], LABELS), wrt=(0,), tensorflow=0),
    "sparse": case(SPARSE, LOGITS, i64([2, 0])),
    "sparse_loss_only": row(case(SPARSE, LOGITS, i32([2, 0])), outputs=(0,)),
    "sparse_empty": case(SPARSE, noise(0, 3), i32([])),
}
