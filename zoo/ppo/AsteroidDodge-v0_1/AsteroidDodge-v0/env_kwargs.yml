reward: sparse
