"""PPO and DQN as ONNX, with their advice. Each function mirrors a step of `predict`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from coachable.advice.vector_sources import ActionCodec
from coachable.deep.advice_state import MIN_ODDS_FACTOR, AdviceState
from coachable.deep.blending import BlendMixin
from coachable.deep.dqn import DQN
from coachable.deep.learners.base import DeepLearner
from coachable.deep.learners.encoder import MAX_INPUT, Encoder
from coachable.deep.mixin import AdviceMixin
from coachable.deep.observations import build_task
from coachable.envs.masks import find_mask_columns
from coachable.errors import CoachableError
from coachable.exports.policy_tensors import PolicyGraph, PolicyTensors
from coachable.exports.rule_tensors import apply_ranks
from coachable.exports.tensors import Tensor, concatenate
from coachable.rules.guide import Guide

_ACTIVATIONS = {nn.Tanh: "Tanh", nn.ReLU: "Relu", nn.Sigmoid: "Sigmoid", nn.Identity: "Identity"}


def serialize_model(model: AdviceMixin) -> bytes:
    state = model.advice_state
    task = build_task(model, model.normalizer, model.schema) if state is None else model.advice_task
    guide = Guide(task.schema) if state is None else state.sources.guide
    graph = PolicyGraph(guide, None, find_mask_columns(task.codec, task.schema.mask_size))
    inputs = concatenate(list(_preprocess_leaves(model, graph.tensors.states)))
    if isinstance(model, BlendMixin) and isinstance(model.action_space, spaces.Box):
        return graph.serialize_greedy(_build_actions(model, inputs, graph.tensors))
    task.schema.require_discrete(f"exporting {type(model).__name__}")
    return graph.serialize_greedy(_build_scores(model, inputs, graph.tensors))


def build_learner_scores(learner: Any, tensors: PolicyTensors) -> Tensor:
    assert isinstance(learner, DeepLearner)
    inputs = (tensors.states - learner.input_offsets).astype(np.float32)
    return learner.value_scale * _build_scores(learner.model, inputs, tensors)


def _preprocess_leaves(model: AdviceMixin, states: Tensor) -> Iterator[Tensor]:
    """Yield each part of the observation as the network gets it: normalized, or one-hot."""
    space, normalizer, start = model.observation_space, model.normalizer, 0
    leaves: Any = space.spaces if isinstance(space, spaces.Dict) else {None: space}
    for key, leaf in leaves.items():
        values = states.take(start + np.arange(size := math.prod(leaf.shape)))
        start += size
        if (
            normalizer
            and normalizer.norm_obs
            and (not key or key in (normalizer.norm_obs_keys or ()))
        ):
            moments: Any = normalizer.obs_rms if key is None else normalizer.obs_rms[key]
            values = (values - moments.mean.ravel()) / np.sqrt(
                moments.var.ravel() + normalizer.epsilon
            )
            values = values.clip(-normalizer.clip_obs, normalizer.clip_obs)
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
            categories = np.concatenate(list(map(np.arange, counts)))
            values = values.take(np.arange(size).repeat(counts)).equals(categories)
        yield values.astype(np.float32)


def _build_actions(model: BlendMixin, inputs: Tensor, tensors: PolicyTensors) -> Tensor:
    policy: Any = model.policy
    if actor := getattr(policy, "actor", None):
        modules = [actor.features_extractor, actor.latent_pi, actor.mu]
    else:
        modules = [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
    for module in modules:
        inputs = _apply_module(module, inputs)
    assert tensors.guide.schema.vector is not None
    outputs, codec = inputs.astype(np.float64), ActionCodec(tensors.guide.schema.vector)
    codes = (
        outputs.apply("Tanh") if policy.squash_output else (outputs - codec.centers) / codec.radii
    )
    rate = model.blend_state.get_override_rate(is_training=False) if model.blend_state else 1
    return tensors.guidance.blend(codes.clip(-1, 1), rate)


def _build_scores(model: AdviceMixin, inputs: Tensor, tensors: PolicyTensors) -> Tensor:
    policy: Any = model.policy
    if isinstance(model, DQN):
        modules = [policy.q_net.features_extractor, policy.q_net.q_net]
    else:
        modules = [policy.pi_features_extractor, policy.mlp_extractor, policy.action_net]
    for module in modules:
        inputs = _apply_module(getattr(module, "policy_net", module), inputs)
    values = inputs.astype(np.float64)
    if not (advice := model.advice_state):
        return values
    logits, ranks = _build_prior_logits(advice, tensors), tensors.build_ranks(advice.sources)
    is_followed = advice.controller.is_advice_in_use
    if not isinstance(model, DQN):
        return values + logits + is_followed * math.log(MIN_ODDS_FACTOR) * ranks
    if is_followed:
        return apply_ranks(values, ranks, math.inf)
    return values + (model.bonus_per_logit or values.reduce("Max") - values.reduce("Min")) * logits


def _apply_module(module: Any, inputs: Tensor) -> Tensor:
    kind = type(module)  # A subclass may compute anything.
    if kind in (nn.Sequential, CombinedExtractor):
        for child in module if kind is nn.Sequential else module.extractors.values():
            inputs = _apply_module(child, inputs)
        return inputs
    if kind is nn.Linear:
        outputs: Tensor = inputs @ module.weight.numpy(force=True).T
        return (
            outputs if module.bias is None else outputs.apply("Add", module.bias.numpy(force=True))
        )
    if kind is Encoder:
        return _apply_encoder(module, inputs)
    if kind in (FlattenExtractor, nn.Flatten):
        return inputs
    if kind in (nn.ELU, nn.LeakyReLU):
        slope = module.alpha if kind is nn.ELU else module.negative_slope
        return inputs.apply("Elu" if kind is nn.ELU else "LeakyRelu", alpha=float(slope))
    if kind is nn.GELU:
        return inputs.apply("Gelu", approximate=module.approximate)
    if kind is nn.SiLU:
        return inputs * inputs.apply("Sigmoid")
    if kind in _ACTIVATIONS:
        return inputs.apply(_ACTIVATIONS[kind])
    raise CoachableError(
        f"export covers Stable-Baselines3's MLP policies, but this has a {kind.__name__}"
    )


def _apply_encoder(encoder: Encoder, states: Tensor) -> Tensor:
    standardized = ((states - encoder.means.numpy()) / encoder.stds.numpy()).clip(
        -MAX_INPUT, MAX_INPUT
    )
    columns, counts, offsets = (tensor.numpy() for tensor in encoder.code_layout)
    if not len(columns):
        return standardized
    indices = states.take(columns).astype(np.int64) % counts + offsets
    zeros = states.take([0]) * np.zeros(encoder.features_dim - len(encoder.means))
    ones = states.take(columns) * 0 + 1
    codes = zeros.apply("ScatterElements", indices, ones, axis=1, reduction="add")
    return concatenate([standardized, codes])


def _build_prior_logits(advice: AdviceState, tensors: PolicyTensors) -> Tensor:
    prior, votes = advice.prior.get_parameters(), tensors.build_votes(advice.sources)
    is_active = (~votes.equals(0)).any(2)

    def sum_weights(weights: np.ndarray) -> Tensor:
        against, neutral, in_favor = (weights * prior.rule_factors[:, None, None]).swapaxes(0, 1)
        terms = (votes < 0).select(against, (votes > 0).select(in_favor, neutral))
        return is_active.select(terms, 0).reduce("Sum", keepdims=False)

    initial = sum_weights(prior.initial_weights)
    ranges = (initial.reduce("Max") - initial.reduce("Min")).apply("Max", prior.max_range)
    correction = tensors.states.clip(prior.low, prior.high) @ prior.slopes + prior.offsets
    correction = is_active.any().reshape(-1, 1).select(correction, 0)
    logits = prior.decay * (sum_weights(prior.weights) * prior.max_range / ranges + correction)
    return logits - logits.reduce("Max")
