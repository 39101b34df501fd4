"""Decision lists that imitate a policy: the one distillation of refine, explain and transfer."""
