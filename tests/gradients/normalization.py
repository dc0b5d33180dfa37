from tests.ops.legacy import normalize
from tests.ops.window_gradients import batch_norm as backward
from tests.support.cases import case, noise
from tests.support.gradient_cases import row


def forward(op, *shape, dtype="float32", numerical=2, **attrs):
    """Only y passes a gradient back."""
    scale, offset, mean, variance = (noise(3, seed=seed) for seed in range(4))
    x = noise(*shape, dtype=dtype)
    return row(
        case(op, x, scale, offset, mean, abs(variance) + 0.5, epsilon=0.1, **attrs),
        outputs=(0,),
        numerical=numerical,
    )


def frozen(op, **attrs):
    return row(backward(op, 1, 2, 2, 3, is_training=False, **attrs), outputs=(0, 1, 2), numerical=1)


CASES = {
    "training": forward("FusedBatchNormV3", 2, 2, 2, 3),
    "training_channels_first": forward("FusedBatchNorm", 2, 3, 2, 2, data_format="NCHW"),
    "training_3d": forward("FusedBatchNormV3", 2, 1, 2, 2, 3, data_format="NDHWC"),
    "training_half": forward("FusedBatchNormV2", 2, 2, 2, 3, dtype="float16", numerical=0),
    # The checker would see the second derivative by the estimates, which get none.
    "frozen": forward("FusedBatchNormV3", 2, 2, 2, 3, is_training=False, numerical=1),
    "frozen_channels_first": forward(
        "FusedBatchNormV3", 2, 3, 1, 2, 2, is_training=False, data_format="NCDHW", numerical=1
    ),
    "backward": frozen("FusedBatchNormGrad"),
    "backward_v2": frozen("FusedBatchNormGradV2"),
    # In training the moments are taken from x again, whatever the reserves hold.
    # TensorFlow's next derivative misses a term: see test_network_ops.py.
    "backward_v3": row(
        backward("FusedBatchNormGradV3", 2, 2, 2, 3), outputs=(0, 1, 2), numerical=0, tensorflow=1
    ),
    "local_response": case("LRN", noise(1, 2, 2, 5), depth_radius=1, bias=2.0, alpha=0.3, beta=0.75),
    # TensorFlow has withdrawn this op and its gradient.
    "global": row(normalize(noise(1, 2, 2, 3, dtype="float64")), tensorflow=0),
    "global_without_gamma": row(normalize(noise(1, 2, 2, 3, dtype="float64"), scales=False), tensorflow=0),
}
