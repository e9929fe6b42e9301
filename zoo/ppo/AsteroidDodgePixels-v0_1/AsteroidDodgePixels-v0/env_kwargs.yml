reward: sparse
task: pixels
