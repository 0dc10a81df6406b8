name: the thesis
source: Tables 5–10 of a Portuguese thesis on volume strategies for 3D CNNs. Our copy names no author.
axes: [strategy, slices]
hyperparameters: [conv1, conv2, dense1, dropout1, dense2, dropout2]
percent: [accuracy, sensitivity, specificity, f1]
# The thesis' 18 near-equivalent models span 0.87–0.89 in AUC, about 4 points in accuracy, 5 in F1,
# and 8 in sensitivity and specificity.
tolerances: {auc: 0.02, accuracy: 0.03, sensitivity: 0.07, specificity: 0.07, f1: 0.03}
search_trials: 30
headlines: [rnc1/first-5]
# The other two of Table 10.
named_best: [rnc2/alternating-5, rnc2/centred-6]
tables:
  "Table 10: the best model of each strategy": [rnc1/first-5, rnc2/alternating-5, rnc2/centred-6]
  "Table 7: first slices": "*/first-*"
  "Table 8: alternating slices": "*/alternating-*"
  "Table 9: centred on the widest slice": "*/centred-*"
topologies:
  "Table 5: the layers of RNC1": "rnc1/*"
  "Table 6: the layers of RNC2": "rnc2/*"
conclusions:
  first-slices-best:
    says: The first slices are the best strategy
    # The three tie in AUC, so the thesis chooses by F1.
    test: F1 of Table 10's model on first slices, minus the better of its other two
    metric: f1
    of: {rows: rnc1/first-5}
    minus: {rows: [rnc2/alternating-5, rnc2/centred-6], by: max}
    at_least: 0
  five-slices-enough:
    says: Five slices are enough
    test: mean AUC of the 6 models on 5 slices, minus that of the 12 on 6 or 7
    metric: auc
    of: {rows: "*-5"}
    minus: {rows: ["*-6", "*-7"]}
    # The thesis prints AUC to two decimals, so this is the least loss that it could have seen.
    at_least: -0.01
ask_about_baseline: true
assumptions:
  - The thesis does not give its folds. Ours follow its rules, with the tested benign nodules stratified by diameter.
  - Epochs, batch size, unscaled inputs, early stopping and folds that ignore patients come from the same lab's public code.
  - A centred window that overruns an end of the nodule is shifted inward; the thesis is silent on that.
errata:
  - 707 of the 1,006 nodules share a patient with another, so folds that ignore patients leak. The search's hold-out is used again in the folds, and 390 benign nodules are never tested.
  - Only two rows of Table 5 have their printed parameter count. Four more fit it with another first dense width, and three repeat Table 6.
  - Table 4 lists one pooling layer for RNC2, but its parameter counts need two.
  - The English abstract gives the best model's sensitivity as 84.43%; everywhere else it is 84.83%.
  - The thesis counts 6,633 slices. There are 5,625, in 1,008 folders.
