task: compact
