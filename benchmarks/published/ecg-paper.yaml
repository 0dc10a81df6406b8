name: the paper
source: Table I of Leandro, Meurer, Zanco, Kuhn and Maia, on hyperparameters for the networks of Rajpurkar et al. and Ribeiro et al.
hyperparameters: [batch_size, optimizer, learning_rate]
# The authors' own rerun is this close on 63 of the 72 judged cells.
tolerances: {f1: 0.04}
# Below this, convergence is luck.
judged_from: 0.60
# The authors' reruns keep each network's best within 0.01.
best_tolerance: 0.02
headlines: [rajpurkar/best, ribeiro/best]
tables:
  "Table I: Rajpurkar": "rajpurkar/*"
  "Table I: Ribeiro": "ribeiro/*"
conclusions:
  networks-alike:
    says: The two networks perform alike
    test: Rajpurkar's best MLCM F1 in the grid, minus Ribeiro's
    metric: f1
    of: {rows: "rajpurkar/*", by: max}
    minus: {rows: "ribeiro/*", by: max}
    # As for each network's best.
    at_least: -0.02
    at_most: 0.02
  ribeiro-less-sensitive:
    says: Ribeiro is less sensitive to hyperparameters
    test: standard deviation of MLCM F1 over Rajpurkar's 45 cells, minus that over Ribeiro's
    metric: f1
    of: {rows: "rajpurkar/*", by: deviation}
    minus: {rows: "ribeiro/*", by: deviation}
    at_least: 0
assumptions:
  - A cell is named by its batch size, optimiser and learning rate. A network's best is judged once all its 45 cells have run.
  - Layers, label rule and training schedule that the paper omits come from the authors' repository, lablapse/ecg_signal_processing.
errata:
  - The paper counts 21,837 records (PTB-XL 1.0.1), but the authors' results have the denominators of 1.0.3, which is used here.
  - The authors' second grid differs from Table I by a median of 0.02 and by up to 0.67, has other winners, and has a rank correlation of 0.75 with it.
