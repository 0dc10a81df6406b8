"""The report on one row, from its stored predictions: classes, subgroups, calibration, thresholds and mistakes."""
