"""The envs, logs and campaigns that the recipes run."""
