"""A CSV or LIBSVM file as features and a target."""
