"""What can be read from any study: when to stop a trial or the search, and what to take from it.

The modules of this package share these words:

setting    the values of a trial's parameters; trials that repeat a setting are its *runs*
point, x   a setting on the unit cube, with NaN for the parameters that it does not use
row        the position of a complete trial in the arrays of ``trials.Trials``
objective  the position of an objective in the study's ``directions``
minimised  multiplied by -1 if the study maximises it, so that lower is always better
deviation  a standard deviation
"""
