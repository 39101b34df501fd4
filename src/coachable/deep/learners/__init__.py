"""`--learner ppo` and `--learner dqn`: coachable collects steps, and Stable-Baselines3 trains."""
