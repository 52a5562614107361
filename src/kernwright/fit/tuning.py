"""The numbers that tune the default model, each with its reason.

They were chosen on the training rows of the 79 benchmark tables. `benchmarks/accuracy.py --development`
scores a change on those rows.
"""

# Splits
FEWEST_QUERY_ROWS = 300  # A score on fewer is too noisy, so each fifth of the rows then takes a turn.
MOST_QUERY_ROWS = 10_000  # More would barely sharpen the score.
RARE_FACTOR = 4  # Times as many query rows where nearly all are of one class, since few are then telling.

# Entities and time
STRUCTURE_GAIN = 1.15  # One matters if holding it out raises the squared error so many times,
STRUCTURE_SURE = 2.2  # and by so many standard errors; half as many if its name says that it is an id.
COMMON_COPIES = 0.15  # Of the rows. With fewer, a second model for copies gains under 0.5%.

# The portfolio
HUGE = 100_000  # Rows. Past this, the metric kernel does as well as the in-context one, at less cost.
MIDDLING = 1_500  # Rows. On fewer, a second booster adds under 0.3%.
WIDEST_ADDITIVE = 1_500  # Terms. The additive kernel's solve is cubic in them.
LONG_EXACT_UP_TO = 6_000  # Rows. Comparing two long texts costs a hundred times what two numbers do.

# Derived columns
DERIVED_LEVEL = 0.02  # The chance of adding one to a table that has none to find.
MOST_DERIVED = 6  # Later ones mostly repeat the first.
DERIVED_FROM = 150  # Support rows. With fewer, no candidate stands out among so many.

# Gradient steps
SMALL = 1_200  # Support rows. With fewer, half the usual steps are enough, and the prior counts in full.
WEAK_PRIOR = 0.35  # The prior's weight on more rows, where it would hold the kernel back.

# Landmarks in place of an exact solve
UNEXPLAINED = 2.5  # Over √rows: the prior variance that they may leave, per unit of noise.
ROWS_PER_LANDMARK, MOST_LANDMARKS = 10, 384  # With more, the exact solve or cells are as quick.

# Boosting
ROWS_PER_ROUND = 10  # The cap on rounds grows with the rows,
ROUNDS = (120, 1_500)  # from what a small table needs to what the time allows.
ROWS_PER_TREE = 3  # With many classes a round has many trees, so their total is capped as well.
FEWEST_ROUNDS = 9  # A booster that can afford fewer is left out.
STEP_BUDGET = 40.0  # The learning rate times the rounds: few rounds must take long steps,
LEARNING_RATES = (0.06, 0.13)  # within these bounds.
LARGE = 16_000  # Support rows. Past this, deep trees on many columns pay.

# Stacking. A member's prior count is the rows of evidence that its weight starts with.
MAIN_PRIOR, KERNEL_PRIOR, TREE_PRIOR = 2.4, 0.8, 0.4  # In the order in which they usually lead.
NAMED_PRIOR = 0.15  # For kernels that the user names, of which nothing is known.
TIMED_PRIOR = 0.02  # Of the query rows. Rows of one period err together, and the next period will differ.
NEGLIGIBLE_WEIGHT = 0.05  # A member with less is not worth its time at prediction.

# Successive halving
SEARCHED_FROM = 400  # Rows. On fewer, a rung would cost what it saves, and the metric kernel adds little.
RUNG_SHARE = 1 / 12  # Of the whole fit's cost. A dearer rung would save little.
RUNG_ROWS = (256, 3_000, 12_000)  # The rows that show a clear signal; the fewest and most to rank members.
SURVIVING_WEIGHT = 0.15  # The weight in a rung from which a member counts as earning its place,
SECOND_KERNEL_WEIGHT = 0.35  # or a second kernel, which is dear, and which the prior alone gives a quarter.
WITHIN_REACH = 1.06  # Times the fused error, up to which trees go on. Past it, the metric kernel does.
CLEAR_SCORE = 0.6  # Under this score a target is mostly noise, and the metric kernel adds nothing.
