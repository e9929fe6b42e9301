task: full
