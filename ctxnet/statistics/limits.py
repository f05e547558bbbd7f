"""Bounds on cost and on rounding that several stages share. None is tuned."""

PLENTY_OF_ROWS = 20_000  # a correlation then has a standard error below 0.01
ROWS_FOR_AVERAGE = 2000  # a mean over them is known to about 2%
ROWS_AT_ONCE = 256  # enough for quick matrix products
ENTRIES_AT_ONCE = 2**20  # which fit in a processor's cache
MOST_TARGETS = 5000  # of a screening; evenly spaced ones stand for the rest
FOLDS = 5  # each fit then sees 80% of the rows
TELLING_COLUMNS = 200  # enough to tell rows apart
LARGEST_LOG = 30  # the square of its exponential is still a float32
SMALLEST_SHARE = 1e-4  # of a variance. As a floor or a ridge, it lets float32 invert collinear columns.
TINY = 1e-20  # keeps a sum of squares from being zero
