source: Tables 5–10 of a Portuguese thesis on volume strategies for 3D CNNs. Our copy names no author.
axes: [strategy, slices]
hyperparameters: [conv1, conv2, dense1, dropout1, dense2, dropout2]
percent: [accuracy, sensitivity, specificity, f1]
# The thesis' 18 near-equivalent models span 0.87–0.89 in AUC, about 4 points in accuracy, 5 in F1,
# and 8 in sensitivity and specificity.
tolerances: {auc: 0.02, accuracy: 0.03, sensitivity: 0.07, specificity: 0.07, f1: 0.03}
search_trials: 30
headlines: [rnc1/first-5]
notes:
  - The thesis does not give its folds. Ours follow its rules, with the tested benign nodules stratified by diameter.
  - Epochs, batch size, unscaled inputs and early stopping come from the same lab's public code, and are assumed.
  - The folds ignore patients, though 707 of the 1,006 nodules share one with another. 390 benign nodules are never tested.
  - The English abstract gives the best model's sensitivity as 84.43%; everywhere else it is 84.83%.
