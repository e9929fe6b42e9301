worker_observation: full
