worker_observation: reach
