"""`tr.nn`."""

from tailrace.api.arrays.shaping import space_to_batch as space_to_batch
from tailrace.api.math.elementwise import sigmoid as sigmoid
from tailrace.api.math.elementwise import softplus as softplus
from tailrace.api.math.elementwise import softsign as softsign
from tailrace.api.math.elementwise import tanh as tanh
from tailrace.api.math.ordering import approx_max_k as approx_max_k
from tailrace.api.math.ordering import approx_min_k as approx_min_k
from tailrace.api.math.ordering import in_top_k as in_top_k
from tailrace.api.math.ordering import isotonic_regression as isotonic_regression
from tailrace.api.math.ordering import top_k as top_k
from tailrace.api.math.reductions import l2_normalize as l2_normalize
from tailrace.api.math.reductions import log_softmax as log_softmax
from tailrace.api.math.reductions import softmax as softmax
from tailrace.api.math.reductions import zero_fraction as zero_fraction
from tailrace.api.nn import experimental as experimental
from tailrace.api.nn.activations import bias_add as bias_add
from tailrace.api.nn.activations import crelu as crelu
from tailrace.api.nn.activations import depth_to_space as depth_to_space
from tailrace.api.nn.activations import dropout as dropout
from tailrace.api.nn.activations import elu as elu
from tailrace.api.nn.activations import gelu as gelu
from tailrace.api.nn.activations import leaky_relu as leaky_relu
from tailrace.api.nn.activations import relu as relu
from tailrace.api.nn.activations import relu6 as relu6
from tailrace.api.nn.activations import selu as selu
from tailrace.api.nn.activations import silu as silu
from tailrace.api.nn.activations import silu as swish  # noqa: F401
from tailrace.api.nn.activations import space_to_depth as space_to_depth
from tailrace.api.nn.convolutions import atrous_conv2d as atrous_conv2d
from tailrace.api.nn.convolutions import atrous_conv2d_transpose as atrous_conv2d_transpose
from tailrace.api.nn.convolutions import conv1d as conv1d
from tailrace.api.nn.convolutions import conv1d_transpose as conv1d_transpose
from tailrace.api.nn.convolutions import conv2d as conv2d
from tailrace.api.nn.convolutions import conv2d_transpose as conv2d_transpose
from tailrace.api.nn.convolutions import conv3d as conv3d
from tailrace.api.nn.convolutions import conv3d_transpose as conv3d_transpose
from tailrace.api.nn.convolutions import conv_transpose as conv_transpose
from tailrace.api.nn.convolutions import convolution as convolution
from tailrace.api.nn.convolutions import depthwise_conv2d as depthwise_conv2d
from tailrace.api.nn.convolutions import depthwise_conv2d_backprop_filter as depthwise_conv2d_backprop_filter
from tailrace.api.nn.convolutions import depthwise_conv2d_backprop_input as depthwise_conv2d_backprop_input
from tailrace.api.nn.convolutions import dilation2d as dilation2d
from tailrace.api.nn.convolutions import erosion2d as erosion2d
from tailrace.api.nn.convolutions import separable_conv2d as separable_conv2d
from tailrace.api.nn.convolutions import with_space_to_batch as with_space_to_batch
from tailrace.api.nn.ctc import collapse_repeated as collapse_repeated
from tailrace.api.nn.ctc import ctc_beam_search_decoder as ctc_beam_search_decoder
from tailrace.api.nn.ctc import ctc_greedy_decoder as ctc_greedy_decoder
from tailrace.api.nn.ctc import ctc_loss as ctc_loss
from tailrace.api.nn.ctc import ctc_unique_labels as ctc_unique_labels
from tailrace.api.nn.embeddings import embedding_lookup as embedding_lookup
from tailrace.api.nn.embeddings import embedding_lookup_sparse as embedding_lookup_sparse
from tailrace.api.nn.embeddings import safe_embedding_lookup_sparse as safe_embedding_lookup_sparse
from tailrace.api.nn.losses import compute_average_loss as compute_average_loss
from tailrace.api.nn.losses import l2_loss as l2_loss
from tailrace.api.nn.losses import log_poisson_loss as log_poisson_loss
from tailrace.api.nn.losses import scale_regularization_loss as scale_regularization_loss
from tailrace.api.nn.losses import sigmoid_cross_entropy_with_logits as sigmoid_cross_entropy_with_logits
from tailrace.api.nn.losses import softmax_cross_entropy_with_logits as softmax_cross_entropy_with_logits
from tailrace.api.nn.losses import (
    sparse_softmax_cross_entropy_with_logits as sparse_softmax_cross_entropy_with_logits,
)
from tailrace.api.nn.losses import weighted_cross_entropy_with_logits as weighted_cross_entropy_with_logits
from tailrace.api.nn.normalization import (
    batch_norm_with_global_normalization as batch_norm_with_global_normalization,
)
from tailrace.api.nn.normalization import batch_normalization as batch_normalization
from tailrace.api.nn.normalization import local_response_normalization as local_response_normalization
from tailrace.api.nn.normalization import local_response_normalization as lrn  # noqa: F401
from tailrace.api.nn.normalization import moments as moments
from tailrace.api.nn.normalization import normalize_moments as normalize_moments
from tailrace.api.nn.normalization import sufficient_statistics as sufficient_statistics
from tailrace.api.nn.normalization import weighted_moments as weighted_moments
from tailrace.api.nn.pools import avg_pool as avg_pool
from tailrace.api.nn.pools import avg_pool1d as avg_pool1d
from tailrace.api.nn.pools import avg_pool2d as avg_pool2d
from tailrace.api.nn.pools import avg_pool3d as avg_pool3d
from tailrace.api.nn.pools import fractional_avg_pool as fractional_avg_pool
from tailrace.api.nn.pools import fractional_max_pool as fractional_max_pool
from tailrace.api.nn.pools import max_pool as max_pool
from tailrace.api.nn.pools import max_pool1d as max_pool1d
from tailrace.api.nn.pools import max_pool2d as max_pool2d
from tailrace.api.nn.pools import max_pool3d as max_pool3d
from tailrace.api.nn.pools import max_pool_with_argmax as max_pool_with_argmax
from tailrace.api.nn.pools import pool as pool
from tailrace.api.nn.sampled_losses import nce_loss as nce_loss
from tailrace.api.nn.sampled_losses import sampled_softmax_loss as sampled_softmax_loss
from tailrace.api.random.candidates import all_candidate_sampler as all_candidate_sampler
from tailrace.api.random.candidates import compute_accidental_hits as compute_accidental_hits
from tailrace.api.random.candidates import fixed_unigram_candidate_sampler as fixed_unigram_candidate_sampler
from tailrace.api.random.candidates import (
    learned_unigram_candidate_sampler as learned_unigram_candidate_sampler,
)
