"""The 2008 methods: rules learned from source rollouts, in predicates that both tasks have."""
