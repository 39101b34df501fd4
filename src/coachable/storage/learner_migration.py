"""Conversion of learners from format 2 to format 3, which measures returns and keeps checkpoints.

The stored policy becomes the incumbent checkpoint, and stays in use until its return is measured.
"""

import math
from typing import Any

import numpy as np

type _State = dict[str, Any]

_WIDTH, _HEAD_COUNT = 96, 2
_MAX_LOGIT = 3.0
_INFERENCE_KEYS = "means", "stds", "average_weights"


def fix_default_settings(parent: _State) -> _State:
    """Keep the network's stored structure: one horizon, and no weights shared among objects."""
    key = "learner_spec" if "learner_spec" in parent else "learner"
    if (spec := parent[key]).get("name") != "default":
        return {}
    return {key: spec | {"settings": {"gamma": 0.995, "share_weights": False} | spec["settings"]}}


def convert_default_learner(learner: _State) -> _State:
    model, override = learner["model"], learner["override"]
    has_advice, step_count = (
        bool(learner["trust"]["keys"]),
        learner["reward_statistics"]["step_count"],
    )
    rate = _compute_evaluation_rate(override) if has_advice else 1.0
    weight = float(np.interp(rate, np.linspace(0, 1, 21), learner["advice_weights"]))
    if "network" in model:
        converted, noise = _convert_network_model(model), model["fit_state"]["noise"] or 0.3
        counts = model["visits"]["counts"]
        network = {key: converted["q"]["network"][key] for key in _INFERENCE_KEYS}
        q = converted["q"] | {"network": network}
    else:
        q = {key: model[key] for key in ("cells", "values", "untried_values")}
        converted = {"q": q} | {key: model[key] for key in model if key not in q}
        noise = max(model["noise"], 0.1 * (model["value_std"] or 1))
        counts = model["visit_counts"][:, None]
    weight *= _estimate_vote_size(learner["trust"]["scores"], noise, counts)

    controller = _build_controller(learner["reward_statistics"], has_advice, is_deep=False)
    controller["logit"] = min(override["logit"], _MAX_LOGIT)
    if step_count:
        returns = _build_sample(raw_mean=0.0, episode_count=0)
        checkpoint = {"step": step_count - 1, "returns": returns, "played_steps": 0}
        controller["checkpoints"]["incumbent"] = checkpoint
    return {
        "model": converted,
        "controller": controller,
        "policies": [{"q": q, "advice_weight": weight}] if step_count else [],
        "advice_weight": weight,
        "start_states": [],
    }


def convert_advice_state(state: _State) -> _State:
    has_advice = bool(state["prior"]["keys"])
    controller = _build_controller(state["reward_statistics"], has_advice, is_deep=True)
    return {"controller": controller, "target_update_count": state["weight_schedule"]["age"]}


def _compute_evaluation_rate(override: _State) -> float:
    if override["awaiting_reward_signal"]:
        return float(override["timeout"]["is_expired"])
    logit = override["logit"] + 12 * min(override["return_gap"], 0)
    return 1.0 if logit >= 5 else 1 / (1 + math.exp(-logit))


def _estimate_vote_size(trust_scores: np.ndarray, noise: float, counts: np.ndarray) -> float:
    """Return the typical bonus of a vote. It varied with the rule's trust and the visit count."""
    if not len(trust_scores):
        return 0.0
    trust = np.mean(np.clip((1 + trust_scores) / 2, 0, 1) ** 2)
    visits = counts.sum(axis=1, dtype=np.float64)
    rival_counts = counts.mean(axis=1) if counts.shape[1] == 1 else np.sort(counts)[:, -2]
    novelty = np.average(1 / (1.0 + rival_counts), weights=visits) if visits.any() else 1.0
    return float(2.5 * noise * trust * math.sqrt(novelty))


def _convert_network_model(model: _State) -> _State:
    network, state = model["network"], model["fit_state"]
    shape = len(network["means"]), model["visits"]["counts"].shape[1]
    arrays = network.keys() & {"average_weights", "weights", "moments"}
    return {
        "q": {
            "network": network | {key: _add_gates(network[key], *shape) for key in arrays},
            "means": np.array([state["target_mean"]], np.float64),
            "stds": np.array([state["target_std"]], np.float64),
            "horizon_weights": np.ones(1),
            "gate_scale": 0.0,
        },
        "visits": model["visits"],
        "horizon": {
            "gains": _build_sample(),
            "z": 0.0,
            "last_return": 0.0,
            "rounds_since_probe": 0,
            "is_long_favored": False,
        },
        "intrinsic": {"termination_rate": state["termination_rate"], "reward_change_rate": 0.0},
        "noise_scores": model["noise_scores"],
        "errors": np.array([state["noise"]], np.float64),
        "pending_replays": state["pending_replays"],
        "next_rescale_step": state["next_rescale_step"],
    }


def _add_gates(weights: np.ndarray, feature_count: int, action_count: int) -> np.ndarray:
    """Append a column of zeros for each head to the last layer and to its bias."""
    start, column_count = (feature_count + _WIDTH + 1) * _WIDTH, _HEAD_COUNT * (action_count + 1)
    row_ends = start + column_count * np.arange(1, _WIDTH + 2)
    return np.insert(weights, row_ends.repeat(_HEAD_COUNT), 0, axis=-1)


def _build_sample(**fields: float) -> _State:
    return {"weight": 0.0, "mean": 0.0, "variance": 0.0, **fields}


def _build_controller(rewards: _State, has_advice: bool, *, is_deep: bool) -> _State:
    kept = "step_count", "minimum", "maximum", "has_terminated"
    role = "advice" if has_advice else "explorer"
    return {
        "has_checkpoints": not is_deep,
        "optimism_steps": 3_000 if is_deep else 1_000,
        "initial_logit": 2.0 if is_deep else 0.0,
        "has_advice": has_advice,
        "is_advice_beaten": rewards["step_count"] > 0,
        "is_advice_demonstrated": False,
        "is_batch_stale": True,
        "logit": _MAX_LOGIT,
        "timeout_steps": 24.0,
        "tie_fraction": 0.0,
        "max_episode_steps": 0,
        "next_retry_step": 0,
        "informative_round_count": 0,
        "round_count": 0,
        "advice_round_count": 0,
        "explorer_round_count": 0,
        "round": {
            "role": role,
            "step_count": 0,
            "returns": _build_sample(),
            "finished_envs": [],
            "fallback": None,
        },
        "episodes": [],
        "rewards": {key: rewards[key] for key in kept}
        | {"has_truncated": False, "rewards_goals_only": False},
        "advice_returns": _build_sample(raw_mean=0.0, episode_count=0),
        "explorer_returns": _build_sample(raw_mean=0.0, episode_count=0),
        "noise": {
            "squared_differences": _build_sample(),
            "slopes": _build_sample(),
            "last_episode": None,
        },
        "checkpoints": {
            "incumbent": None,
            "challenger": None,
            "pooled_returns": _build_sample(),
            "needs_remeasurement": False,
            "last_trial_step": 0,
            "next_trial_step": 0.0,
        },
    }
