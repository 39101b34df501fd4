"""SAC that explores around the advice, and learns from the actions that were taken."""

from typing import Any

from coachable.deep.blending import BlendMixin
from coachable.deep.sb3_internals import SacHooks


class SAC(BlendMixin, SacHooks):
    """Stable-Baselines3's SAC, with the keywords `advice` and `schema` of `PPO`."""

    def get_stored_actions(self, actions: Any) -> Any:
        # An action beyond a constraint is stored as it is. It then has the value of the bound.
        if self.blended_actions is None:
            return actions
        return self.policy.scale_action(self.blended_actions.reshape(actions.shape))
