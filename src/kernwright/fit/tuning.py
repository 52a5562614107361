"""The numbers that tune the default model, each with its reason.

They were chosen on the training rows of the 79 benchmark tables. `benchmarks/accuracy.py --development`
scores a change on those rows.
"""

# Splits
FEWEST_QUERY_ROWS = 300  # A score on fewer is too noisy, so each fifth of the rows then takes a turn.
MOST_QUERY_ROWS = 10_000  # More would barely sharpen the score.
RARE_FACTOR = 4  # Times as many query rows where nearly all are of one class, since few are then telling.
SMALL = 4 * FEWEST_QUERY_ROWS  # So a fold of fewer support rows is one of five, and must be quick.

# Entities and time
STRUCTURE_GAIN = 1.15  # One matters if holding it out raises the squared error so many times,
STRUCTURE_SURE = 2.2  # and by so many standard errors; half as many if its name says that it is an id.
COMMON_COPIES = 0.15  # Of the rows. With fewer, a second model for copies gains under 0.5%.

# The portfolio
HUGE = 100_000  # Rows. Past this, the metric kernel does as well as the in-context one, at less cost.
WIDEST_ADDITIVE = 1_500  # Terms. The additive kernel's solve is cubic in them.
NEARLY_LINEAR = 0.02  # The variance that a linear model may leave. With more, it adds only noise.
LINEAR_ROWS = (40, 1_000)  # That test for it. Fewer could pass by chance, and more tell nothing new.
WIDEST_LINEAR = 500  # Terms. With more, that test would slow every fit.
WEAK_PRIOR = 0.35  # The weight of a kernel's prior on rows that are not small, where it would hold it back.

# Derived columns
DERIVED_LEVEL = 0.02  # The chance of adding one to a table that has none to find.
MOST_DERIVED = 6  # Later ones mostly repeat the first.
DERIVED_FROM = 150  # Support rows. With fewer, no candidate stands out among so many.

# Landmarks in place of an exact solve
UNEXPLAINED = 2.5  # Over √rows: the prior variance that they may leave, per unit of noise.
CELLS_LEVEL_OFF = 50_000  # Rows past which that stops falling, since the rival is then cells of one size.
ROWS_PER_LANDMARK, MOST_LANDMARKS = 10, 384  # With more, the exact solve or cells are as quick.

# Boosting
ROWS_PER_ROUND = 10  # The cap on rounds grows with the rows,
ROUNDS = (120, 1_500)  # from what a small table needs to what the time allows.
FEWEST_ROUNDS = 9  # Many classes share the trees. A booster that can then afford fewer rounds is left out.
STEP = 1.7  # The learning rate times √rounds: few rounds must take long steps.

# Stacking. A member's prior count is the rows of evidence that its weight starts with.
MAIN_PRIOR, RIVAL_PRIOR = 2.4, 0.6  # The main kernel usually leads the other kernels and the trees.
OTHER_PRIOR = 0.15  # For texts, and for kernels that the user names, of which nothing is known.
TIMED_PRIOR = 0.02  # Of the query rows. Rows of one period err together, and the next period will differ.
NEGLIGIBLE_WEIGHT = 1 / 8  # Of the largest. A member with less gains about 0.1%, and slows every prediction.

# Successive halving
SEARCHED_FROM = 400  # Rows. On fewer, a rung would cost what it saves.
RUNG_ROWS = (256, 3_000)  # The rows that show a clear signal, and the fewest that rank every member.
RUNG_SHARE = 1 / 12  # Of a large fit's cost. A dearer rung would save little.
SURVIVING_WEIGHT = 0.16  # In a rung. A rival kernel needs twice that, since its prior count gives it a fifth.
WITHIN_REACH = 1.06  # Times the fused error, up to which trees go on. Past it, the metric kernel does.
CLEAR_SCORE = 0.6  # Under this score a target is mostly noise, and the metric kernel adds nothing.
