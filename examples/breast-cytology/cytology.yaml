tracks: cytology
entries: logistic
search: grid
