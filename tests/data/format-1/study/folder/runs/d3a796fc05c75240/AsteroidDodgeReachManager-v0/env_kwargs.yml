interval: 8
worker: ./worker
worker_observation: reach
