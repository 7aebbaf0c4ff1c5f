"""From a file and the choices about it to the rows that train a model and those that test it."""
