"""The command line, file reading, plots and scikit-learn estimators."""
