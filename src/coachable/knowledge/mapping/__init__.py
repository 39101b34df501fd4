"""Inter-task mappings: which source features and actions correspond to which target ones."""
