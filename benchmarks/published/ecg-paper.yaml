source: Table I of Leandro, Meurer, Zanco, Kuhn and Maia, on hyperparameters for the networks of Rajpurkar et al. and Ribeiro et al.
hyperparameters: [batch_size, optimizer, learning_rate]
# The authors' own rerun is this close on 63 of the 72 judged cells.
tolerances: {f1: 0.04}
# Below this, convergence is luck.
judged_from: 0.60
# The authors' reruns keep each network's best within 0.01.
best_tolerance: 0.02
headlines: [rajpurkar/best, ribeiro/best]
notes:
  - A cell is named by its batch size, optimiser and learning rate. A network's best is judged once all its 45 cells have run.
  - The paper counts 21,837 records (PTB-XL 1.0.1), but the authors' results have the denominators of 1.0.3, which is used here.
  - The authors' second grid differs from Table I by a median of 0.02 and by up to 0.67, and has other winners.
