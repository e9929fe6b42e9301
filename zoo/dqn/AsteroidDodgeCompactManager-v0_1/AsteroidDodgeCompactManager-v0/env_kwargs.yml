worker_observation: compact
